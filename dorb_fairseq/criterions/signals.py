"""Turns SIGTERM and Ctrl-C into a request to save and stop after the present update."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dorb_fairseq.criterions import ranks


class StopRequest:
    def __init__(self) -> None:
        self._signal = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Python gives signals to the main thread alone. One that is ignored stays ignored."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGTERM, signal.SIGINT] if is_main else []
        numbers = [x for x in numbers if signal.getsignal(x) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def agreed_signal(self) -> int:
        """The signal that any process has received, or 0. All processes call this together."""
        return max(ranks.gather(self._signal))

    def _note(self, number: int, frame: Any) -> None:
        # A second Ctrl-C stops at once. SIGTERM often comes twice, from Slurm and from torchrun.
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number
        # The data loader's workers may have died of the same signal, which torch would raise here.
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
