"""A long-lived program that answers each line with a line."""

import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import IO, TypeVar

from dorb_fairseq.errors import DorbError

T = TypeVar("T")

DEFAULT_TIMEOUT = 600.0
_SHOWN_BYTES = 500
_KEPT_BYTES = 2**20  # of its stderr, which would otherwise fill the disk in a long run
_LONGEST_REPLY = 2**26
_LONGEST_WAIT = 3600  # `select` overflows on a timeout of weeks

_started: "weakref.WeakSet[LineProcess]" = weakref.WeakSet()


class LineProcess:
    """Starts on first use, and ends with this object or with Python.

    `timeout` is the seconds that one exchange may take. The first includes the program's start.
    """

    def __init__(self, name: str, command: Sequence[str], timeout: float = DEFAULT_TIMEOUT) -> None:
        self._name = name
        self._command = command
        self._timeout = timeout
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: str, parse: Callable[[str], T]) -> T:
        """Sends one line. `parse` reads the reply, and raises ValueError for a senseless one."""
        with self._lock:
            process = self._process or self._start()
            if self._stderr.tell() > _KEPT_BYTES:  # the program shares this position
                self._stderr.seek(0)
                self._stderr.truncate()
            try:
                return parse(_exchange(process, request, self._timeout))
            except (OSError, EOFError, ValueError) as error:
                said = _last_words(self._stderr) or "nothing"
                self._stop()
                raise DorbError(f"{self._name} failed ({error}); it said: {said}") from error
            except BaseException:
                self._stop()  # Its unread reply would pass for the answer to the next request.
                raise

    def _start(self) -> "subprocess.Popen[bytes]":
        # A file, since a pipe that nobody reads would fill up and block the program.
        self._stderr = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                start_new_session=True,  # so that a wrapper script's children can be ended too
            )
        except OSError as error:
            self._stderr.close()
            raise DorbError(f"{self._name} did not start: {error}") from error
        self._finalize = weakref.finalize(self, _end, self._process, self._stderr, os.getpid())
        _started.add(self)
        return self._process

    def _stop(self) -> None:
        self._finalize()
        self._process = None


def end_programs() -> None:
    """For a process about to leave without Python's clean-up."""
    for program in list(_started):
        program._finalize()


def _exchange(process: "subprocess.Popen[bytes]", request: str, timeout: float) -> str:
    """Writes and reads in turns, as either pipe may be full while the program waits on it."""
    assert process.stdin is not None
    assert process.stdout is not None
    to_program, from_program = process.stdin.fileno(), process.stdout.fileno()
    os.set_blocking(to_program, False)
    unsent, reply = memoryview(request.encode(errors="replace") + b"\n"), bytearray()
    deadline = time.monotonic() + timeout
    with selectors.DefaultSelector() as selector:
        selector.register(to_program, selectors.EVENT_WRITE)
        selector.register(from_program, selectors.EVENT_READ)
        while True:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"no reply within the timeout of {timeout:g} seconds")
            ready = [key.fd for key, _ in selector.select(min(left, _LONGEST_WAIT))]
            if from_program in ready:
                if not (piece := os.read(from_program, 2**16)):
                    raise EOFError("it stopped before it replied")
                reply += piece
                if b"\n" in piece:
                    break
                if len(reply) > _LONGEST_REPLY:
                    raise ValueError(f"its reply runs over {_LONGEST_REPLY:,} bytes")
            elif to_program in ready:
                unsent = unsent[os.write(to_program, unsent) :]
                if not unsent:
                    selector.unregister(to_program)
    if unsent or reply.index(b"\n") + 1 < len(reply):
        shown = reply[:200].decode(errors="replace")
        raise ValueError(f"it printed {shown!r}, but only one line a request may go to stdout")
    return reply.decode().rstrip("\r\n")


def _last_words(stderr: IO[bytes]) -> str:
    start = max(os.fstat(stderr.fileno()).st_size - _SHOWN_BYTES, 0)
    return " ".join(os.pread(stderr.fileno(), _SHOWN_BYTES, start).decode(errors="replace").split())


def _end(process: "subprocess.Popen[bytes]", stderr: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:  # and not a forked data loader
        with stderr, process, contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
