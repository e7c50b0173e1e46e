"""Trains, decodes and scores in a recipe's work folder, and repeats only what is out of date."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import read_generate_log
from dorb_fairseq.files import read_lines
from dorb_fairseq.prepared import read_manifest
from examples.stages import Stages

DATA, START = "./data", "mle/checkpoint_best.pt"  # by the slash, a stage knows an input
# glibc otherwise gives each large tensor back, and pays a page fault for every page of the next.
_KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Workbench:
    """Paths are relative to the work folder, so it may move."""

    def __init__(self, work: Path, study: str) -> None:
        if not (work / "decoding.flags").exists():
            raise DorbError(f"{work} has no finished mle model: run its recipe with ROWS=mle first")
        self._work, self._own = work, Path("studies", study)
        self._model = list(read_lines(work / "model.flags"))
        self._decoding = list(read_lines(work / "decoding.flags"))
        self._splits = read_manifest(work / "data").splits
        self._stages = Stages(work, time.strftime("%Y%m%d-%H%M%S"), self._own, cwd=work)

    def train(self, run: str, flags: str) -> float:
        """Gives the wall time in seconds. An interrupted run starts again, so that is whole."""
        command = ["fairseq-train", DATA, *self._model, "--finetune-from-model", START]
        command += ["--save-dir", str(self._own / run), "--no-save-optimizer-state"]
        command += ["--disable-validation", *shlex.split(flags)]
        return self._once(f"{run}.train", command)

    def decode(self, run: str, split: str, is_greedy: bool = False) -> str:
        """Gives the file of outputs. The run called `mle` is the starting model."""
        model = START if run == "mle" else str(self._own / run / "checkpoint_last.pt")
        command = ["fairseq-generate", DATA, *self._decoding, "--path", model]
        step = f"{run}.{split}" + ".greedy" * is_greedy
        self._once(step, [*command, "--gen-subset", split, *["--beam", "1"] * is_greedy])
        return str(self._own / f"{step}.out")

    def words(self, outputs: str, split: str) -> float:
        """The mean length of an output."""
        path, inputs = self._work / outputs, self._splits[split].inputs
        texts = read_generate_log(list(read_lines(path)), path, inputs).texts.values()
        return sum(len(text.split()) for text in texts) / inputs

    def rounds(self, run: str) -> list[dict[str, Any]]:
        log = self._path(run) / "bandit.jsonl"
        return list(map(json.loads, read_lines(log))) if log.exists() else []

    def dorb(self, step: str, arguments: list[str]) -> Any:
        """The JSON that a `dorb` command prints. It is always run anew, so it is never stale."""
        command = ["dorb", *arguments, "--data", DATA]
        self._begin(step, command)
        self._run(step, command)
        return json.loads(self._path(f"{step}.out").read_bytes())

    def _path(self, name: str) -> Path:
        return self._work / self._own / name

    def _begin(self, step: str, command: list[str]) -> bool:
        return self._stages.begin(step, command, [f"{step}.out", f"{step}.err"])

    def _once(self, step: str, command: list[str]) -> float:
        if self._begin(step, command):
            self._stages.finish(step, seconds := self._run(step, command))
            print(f"{step}: {seconds:.0f} s", flush=True)
        return self._stages.seconds(step)

    def _run(self, step: str, command: list[str]) -> float:
        errors, started = self._path(f"{step}.err"), time.monotonic()
        with self._path(f"{step}.out").open("wb") as out, errors.open("wb") as err:
            if run_program(command, self._work, out, err):
                raise DorbError(f"{step} failed: see {errors}")
        return round(time.monotonic() - started, 1)


def run_program(command: list[str], folder: Path, out: IO[bytes], err: IO[bytes]) -> int:
    """On one thread: several runs side by side use a CPU's cores better than one run does."""
    program = str(Path(sys.executable).with_name(command[0]))
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **_KEEP_MEMORY}
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])  # for the reward in studies.harmful
    return subprocess.call(
        [program, *command[1:]], cwd=folder, env=environment, stdout=out, stderr=err
    )
