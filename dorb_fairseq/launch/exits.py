"""How a fairseq program ends early: in one line on a `DorbError`, and saved on a signal."""

import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method
from dorb_fairseq.rewards import function
from dorb_fairseq.training import processes

# torch sends an error of a data loader, or of a GPU's own process, as the text of its traceback.
_AS_TEXT = re.compile(rf"^{DorbError.__module__}\.DorbError: (.*)\s*\Z", re.MULTILINE)


class StopRequest:
    """Turns SIGTERM and Ctrl-C into a request to save and stop after the present update."""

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
        return max(processes.gather(self._signal))

    def _note(self, number: int, frame: Any) -> None:
        # A second Ctrl-C stops at once. SIGTERM often comes twice, from Slurm and from torchrun.
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number
        # The data loader's workers may have died of the same signal, which torch would raise here.
        signal.signal(signal.SIGCHLD, lambda number, frame: None)


def print_plainly(
    print_fully: Method,
    kind: type[BaseException],
    error: BaseException,
    trace: TracebackType | None,
) -> None:
    """Only the printing changes, so code that calls such a program can still catch the error."""
    program, message = _fairseq_program(trace), _message(error)
    if not (program and message):
        print_fully(kind, error, trace)
        return
    if own := function.error_in_own_reward(error):
        traceback.print_exception(own)
    print(f"{program}: error:", *message.splitlines(), file=sys.stderr)


def _fairseq_program(trace: TracebackType | None) -> str | None:
    """The one that was running, however it was started. A script's own errors are left alone."""
    for frame, _ in traceback.walk_tb(trace):
        module = getattr(frame.f_globals.get("__spec__"), "name", "")
        if module.startswith("fairseq_cli.") and frame.f_code.co_name == "cli_main":
            return re.sub(r"_cli\.|_", "-", module)
    return None


def _message(error: BaseException) -> str | None:
    text = str(error)
    sent = _AS_TEXT.search(text)
    if isinstance(error, DorbError):
        return sent[1] if sent else text
    if isinstance(error, ProcessRaisedException) and sent and function.__file__ not in text:
        return sent[1]
    if isinstance(error, ProcessExitedException) and error.exit_code == 1:
        return text  # that process has printed why
    return None
