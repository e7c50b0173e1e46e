"""Ends a fairseq program on a `DorbError` with one line, as the `dorb` command ends.

Only the printing changes, so code that calls such a program can still catch the error.
"""

import re
import sys
import traceback
from types import TracebackType

from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method, around
from dorb_fairseq.rewards import function

# torch sends an error of a data loader, or of a GPU's own process, as the text of its traceback.
_AS_TEXT = re.compile(rf"^{DorbError.__module__}\.DorbError: (.*)\s*\Z", re.MULTILINE)


def needs_traceback(error: BaseException) -> bool:
    """Whether its message alone will not do: it is a bug, of ours or in a user's own code."""
    return not isinstance(error, DorbError) or _in_own_reward(error) is not None


@around(sys, "excepthook")
def _print_plainly(
    print_fully: Method,
    kind: type[BaseException],
    error: BaseException,
    trace: TracebackType | None,
) -> None:
    program, message = _fairseq_program(trace), _message(error)
    if not (program and message):
        print_fully(kind, error, trace)
        return
    if own := _in_own_reward(error):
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


def _in_own_reward(error: BaseException) -> BaseException | None:
    """What a user's reward function raised, if that is the cause."""
    while error.__cause__ is not None:
        error = error.__cause__
        caught_in = error.__traceback__ and error.__traceback__.tb_frame.f_code.co_filename
        if caught_in == function.__file__ and not isinstance(error, DorbError):
            return error
    return None
