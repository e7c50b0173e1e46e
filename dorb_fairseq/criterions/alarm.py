"""Ends every process with the error of the first that fails.

The others may by then be waiting for it in a collective, which nothing can interrupt. So the error
travels through the store by which the processes met, and a thread in each looks for it there.
An update pays nothing, and has no further collective to fall out of step with.
"""

import atexit
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from dorb_fairseq.criterions import ranks
from dorb_fairseq.criterions.exits import needs_traceback
from dorb_fairseq.rewards.process import end_programs

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5  # for all to report, since a launcher ends the rest once one has exited


class _Watcher(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="dorb-alarm", daemon=True)
        # A launcher's store outlives the processes that it restarts.
        attempt = ranks.gather(secrets.token_hex(8))[0]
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
            logger.error("rank %d stops, since %s", ranks.rank(), failure)
            end_programs()
            deadline = time.monotonic() + _GRACE_SECONDS
            self.store.add("told", 1)
            while self.store.add("told", 0) < ranks.count() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS / 10)
        finally:
            os._exit(1)


_watcher: _Watcher | None = None


def listen() -> None:
    """All processes call this together."""
    global _watcher
    if _watcher is None and ranks.count() > 1:
        _watcher = _Watcher()
        _watcher.start()
        atexit.register(_watcher.stop)


@contextmanager
def on_error(kind: type[Exception] = Exception) -> Iterator[None]:
    """Such an error ends all the processes that listen. In a single one it is just raised."""
    try:
        yield
    except kind as error:
        if _watcher is not None:
            failure = f"rank {ranks.rank()} on {socket.gethostname()} failed"
            failure += f" with {type(error).__name__}: {error}"
            with suppress(RuntimeError):
                if not _watcher.store.check(["failure"]):  # or else this error follows from that
                    if needs_traceback(error):
                        logger.exception("rank %d failed", ranks.rank())
                    _watcher.store.compare_set("failure", "", failure)
            _watcher.join()
        raise
