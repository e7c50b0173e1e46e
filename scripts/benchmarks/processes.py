"""Runs a program, and reads what it cost."""

import os
import subprocess
import sys
import time
from itertools import pairwise
from typing import NamedTuple


class Finished(NamedTuple):
    printed: str
    cpu_seconds: float
    peak_megabytes: float
    moments: list[float]  # at which each line came

    def update_seconds(self) -> list[float]:
        """Between the lines that `fairseq-train` logs, whose own figures have too few digits."""
        lines = zip(self.printed.split("\n"), self.moments, strict=False)
        logged = [moment for line, moment in lines if "| train_inner |" in line]
        return [later - earlier for earlier, later in pairwise(logged)]


def run_python(
    *arguments: object, with_stderr: bool = False, python: str = sys.executable
) -> Finished:
    """Ends the benchmark if the program fails. Its peak memory is at least this process's size."""
    command = [python, *map(str, arguments)]
    stderr = subprocess.STDOUT if with_stderr else None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        lines = [(line, time.perf_counter()) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    printed = "".join(line for line, _ in lines)
    if status:
        sys.exit(f"{printed}failed: {' '.join(command)}")
    cpu_seconds, moments = usage.ru_utime + usage.ru_stime, [moment for _, moment in lines]
    return Finished(printed, cpu_seconds, usage.ru_maxrss / 2**10, moments)


def run_dorb(*arguments: object) -> Finished:
    return run_python(
        "-c", "from dorb_fairseq.cli import main; raise SystemExit(main())", *arguments
    )
