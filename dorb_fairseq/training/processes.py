"""Training in several processes: what they tell each other, and how all stop when one fails.

All of it works in a single process too.
"""

import atexit
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch.distributed as dist

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.function import error_in_own_reward
from dorb_fairseq.rewards.process import end_programs

logger = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5  # for all to report, since a launcher ends the rest once one has exited


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every process's value, by rank."""
    values: list[Any] = [value] * count()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def decide_once(decide: Callable[[], T]) -> T:
    """The first process calls it. All get its result, or all raise its DorbError."""
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = decide()
        except DorbError as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, DorbError):
        raise outcome
    return outcome


class _Watcher(threading.Thread):
    """Ends this process once another has posted an error to torch.distributed's store.

    The main thread cannot look for that itself: it may be waiting for the failed process in a
    collective, which nothing can interrupt.
    """

    def __init__(self) -> None:
        super().__init__(name="dorb-alarm", daemon=True)
        # A new prefix, since a launcher keeps its store when it restarts the processes.
        attempt = gather(secrets.token_hex(8))[0]
        self.store = dist.PrefixStore(attempt, dist.distributed_c10d._get_default_store())
        self._is_over = threading.Event()

    def run(self) -> None:
        with suppress(RuntimeError):  # the store has gone, with the process that held it
            while not self._is_over.wait(_POLL_SECONDS):
                if self.store.check(["failure"]):
                    self._end_process(self.store.get("failure").decode())

    def stop(self) -> None:
        """Python aborts if it exits while a thread is inside torch."""
        self._is_over.set()
        self.join(_GRACE_SECONDS)

    def _end_process(self, failure: str) -> None:
        try:
            logger.error("rank %d stops, since %s", rank(), failure)
            end_programs()
            deadline = time.monotonic() + _GRACE_SECONDS
            self.store.add("told", 1)
            while self.store.add("told", 0) < count() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS / 10)
        finally:
            os._exit(1)


_watcher: _Watcher | None = None


def watch_for_errors() -> None:
    """All processes call this together."""
    global _watcher
    if _watcher is None and count() > 1:
        _watcher = _Watcher()
        _watcher.start()
        atexit.register(_watcher.stop)


@contextmanager
def stopping_all_on_error(kind: type[Exception] = Exception) -> Iterator[None]:
    """Such an error ends all the processes that watch. In a single one it is just raised."""
    try:
        yield
    except kind as error:
        if _watcher is not None:
            failure = f"rank {rank()} on {socket.gethostname()} failed"
            failure += f" with {type(error).__name__}: {error}"
            with suppress(RuntimeError):
                if not _watcher.store.check(["failure"]):  # or else this error follows from that
                    if not isinstance(error, DorbError) or error_in_own_reward(error):  # a bug
                        logger.exception("rank %d failed", rank())
                    _watcher.store.compare_set("failure", "", failure)
            _watcher.join()
        raise
