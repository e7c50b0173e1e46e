"""The commands that train, decode and score in a work folder, each run as a stage."""

import json
import os
import shlex
import sys
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import count_inputs, read_generate_log
from dorb_fairseq.files import read_lines
from dorb_fairseq.flags import flag_name
from dorb_fairseq.prepared.manifest import MANIFEST_FILE
from dorb_fairseq.records import LOG_FILE, PROGRESS_FILE
from dorb_fairseq.stages import Result, Stages
from studies.design import START

DATA = "./data"  # a slash marks a stage's input
_BEAM_FLAGS = [flag_name(field.name) for field in fields(Beam)]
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

    def __init__(self, work: Path, study: str, keeps_best: bool = False) -> None:
        """A run's model is its last one, or with `keeps_best` the one that validation keeps."""
        if not all((work / f"{name}.flags").exists() for name in ("model", "decoding")):
            raise DorbError(
                f"{work} has no finished mle model: run its recipe with ROWS=mle first, "
                "or see studies/README.md to start from a checkpoint"
            )
        self._work, self._own, self._keeps_best = work, Path("studies", study), keeps_best
        # The lowest loss may come before the rate has decayed. More MLE then gains, by decay alone.
        self._start = f"mle/checkpoint_{'last' if keeps_best else 'best'}.pt"
        self._model = list(read_lines(work / "model.flags"))
        self._decoding = list(read_lines(work / "decoding.flags"))
        self._is_prepared = (work / DATA / MANIFEST_FILE).exists()
        for path in () if self._is_prepared else (work / "valid.ref", work / "test.ref"):
            if not path.exists():
                raise DorbError(f"{path} is missing, and a data-bin has lost the raw references")
        path_list = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        env = {**os.environ, **_ENVIRONMENT, "PATH": path_list}
        self._stages = Stages(work, self._own, cwd=work, env=env)

    def train(self, run: str, flags: str) -> Result:
        """An interrupted run starts again, so that its times are whole."""
        command = ["fairseq-train", DATA, *self._model, "--finetune-from-model", self._start]
        command += ["--save-dir", str(self._own / run), "--no-save-optimizer-state"]
        command += self._beam_flags() if self._keeps_best else ["--disable-validation"]
        return self._once(f"{run}.train", [*command, *shlex.split(flags)])

    def decode(self, run: str, split: str, **changes: float) -> str:
        """Gives the file of outputs. `changes` replace decoding flags, as in `beam=1`.

        The run called `mle` is the starting model.
        """
        file = "checkpoint_best.pt" if self._keeps_best else "checkpoint_last.pt"
        model = self._start if run == START else str(self._own / run / file)
        command = ["fairseq-generate", DATA, *self._decoding, "--path", model]
        command += ["--gen-subset", split]
        step = f"{run}.{split}"
        for name, value in changes.items():
            command += [flag_name(name), f"{value:g}"]
            step += f".{name}{value:g}"
        self._once(step, command)
        return str(self._own / f"{step}.out")

    def words(self, outputs: str) -> float:
        """The mean length of an output."""
        lines = list(read_lines(path := self._work / outputs))
        texts = read_generate_log(lines, path, count_inputs(lines)).texts.values()
        return sum(len(text.split()) for text in texts) / len(texts)

    def rounds(self, run: str) -> list[dict[str, Any]]:
        log = self._path(run) / LOG_FILE
        return list(map(json.loads, read_lines(log))) if log.exists() else []

    def verdict(self, run: str) -> dict[str, Any]:
        return json.loads((self._path(run) / PROGRESS_FILE).read_bytes())["verdict"]

    def dorb(self, step: str, arguments: list[str], split: str, always: bool = False) -> Any:
        """The JSON that a `dorb` command prints. With `always`, the stage is never skipped."""
        given = ["--data", DATA, "--split", split]
        references = given if self._is_prepared else ["--ref", f"{split}.ref"]
        if not self._is_prepared and (self._work / f"{split}.source").exists():
            references += ["--source", f"{split}.source"]
        self._stages.run(step, ["dorb", *arguments, *references], logs=_logs(step), always=always)
        return json.loads(self._path(f"{step}.out").read_bytes())

    def _beam_flags(self) -> list[str]:
        """The decoding flags that training has too, so that it judges models as they are used."""
        words = [part for word in self._decoding for part in word.split("=", 1)]
        return [word for pair in pairwise(words) if pair[0] in _BEAM_FLAGS for word in pair]

    def _path(self, name: str) -> Path:
        return self._work / self._own / name

    def _once(self, step: str, command: list[str]) -> Result:
        result = self._stages.run(step, command, logs=_logs(step))
        if not result.was_skipped:
            print(f"{step}: {result.seconds:.0f} s, {result.cpu_seconds:.0f} s of CPU", flush=True)
        return result


def _logs(step: str) -> list[str]:
    return [f"{step}.out", f"{step}.err"]
