"""Runs a program, and reads what it cost."""

import os
import subprocess
import sys
from typing import NamedTuple


class Finished(NamedTuple):
    printed: str
    cpu_seconds: float
    peak_megabytes: float


def run_python(*arguments: object, with_stderr: bool = False) -> Finished:
    """Ends the benchmark if the program fails. Its peak memory is at least this process's size."""
    command = [sys.executable, *map(str, arguments)]
    stderr = subprocess.STDOUT if with_stderr else None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{printed}failed: {' '.join(command)}")
    return Finished(printed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**10)


def run_dorb(*arguments: object) -> Finished:
    return run_python(
        "-c", "from dorb_fairseq.cli import main; raise SystemExit(main())", *arguments
    )
