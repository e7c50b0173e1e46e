"""Where a run's time goes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PHASES = ("sampling", "rollouts", "rewards", "gradient", "validation", "selection")


class Stopwatch:
    """Each second counts for the innermost phase only, so the totals add up."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._open: list[str] = []
        self._since = 0.0
        self._thread = threading.get_ident()

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        if threading.get_ident() != self._thread:  # work in the background delays nothing
            yield
            return
        self._settle()
        self._open.append(phase)
        try:
            yield
        finally:
            self._settle()
            self._open.pop()

    def share(self, phase: str) -> float:
        return self.seconds[phase] / sum(self.seconds.values())

    def _settle(self) -> None:
        now = time.perf_counter()
        if self._open:
            self.seconds[self._open[-1]] += now - self._since
        self._since = now
