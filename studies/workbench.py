"""The commands that train, decode and score in a recipe's work folder, each run as a stage."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import read_generate_log
from dorb_fairseq.files import read_lines
from dorb_fairseq.prepared import read_manifest
from examples.stages import Stages

DATA, START = "./data", "mle/checkpoint_best.pt"  # a slash marks a stage's input
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",  # several runs side by side use a CPU's cores better than one run does
    "PYTHONPATH": str(Path(__file__).parents[1]),  # for the reward in studies.harmful
    # glibc otherwise frees each large tensor, and pays a page fault for every page of the next.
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
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        env = {**os.environ, **_ENVIRONMENT, "PATH": path}
        self._stages = Stages(work, self._own, cwd=work, env=env)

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
        self._stages.run(step, ["dorb", *arguments, "--data", DATA], logs=_logs(step), always=True)
        return json.loads(self._path(f"{step}.out").read_bytes())

    def _path(self, name: str) -> Path:
        return self._work / self._own / name

    def _once(self, step: str, command: list[str]) -> float:
        seconds, was_skipped = self._stages.run(step, command, logs=_logs(step))
        if not was_skipped:
            print(f"{step}: {seconds:.0f} s", flush=True)
        return seconds


def _logs(step: str) -> list[str]:
    return [f"{step}.out", f"{step}.err"]
