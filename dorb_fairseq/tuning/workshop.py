"""The folder of one `dorb tune`: its stages, the decisions that it must repeat, and its clock."""

import json
import os
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from msgspec import convert, to_builtins
from tqdm import tqdm

from dorb_fairseq.corpora.json_files import read_json
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import write_whole
from dorb_fairseq.stages import Result, StageError, Stages
from dorb_fairseq.tuning.settings import Flags, read_yaml, to_yaml

FORMAT_VERSION = 1
SETTINGS_FILE = "tune.yaml"
FUNCTIONS_FOLDER = "functions"
_DECISIONS_FILE = "decisions.json"

_Decision = TypeVar("_Decision")


class Workshop:
    def __init__(self, out: Path, given: Flags, seconds: float, began: float) -> None:
        """`began` is by `time.monotonic`. Refuses a folder that holds anything but this run."""
        self.out, self.seconds, self._began = out, seconds, began
        require_own_folder(out, given)
        self._decisions = _read_decisions(out)
        self._save_decisions()  # first, since that file marks the folder as ours
        write_whole(out / SETTINGS_FILE, to_yaml(given).encode())
        for folder in ("logs", "outputs"):
            (out / folder).mkdir(exist_ok=True)
        programs = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        env = os.environ | {"PATH": programs}
        if (out / FUNCTIONS_FOLDER).exists():  # a caller's, which may use the modules beside it
            env["PYTHONPATH"] = os.pathsep.join(sys.path)
        self.stages = Stages(out, env=env)

    @property
    def spent(self) -> float:
        """With the seconds of the stages that an earlier call finished."""
        return time.monotonic() - self._began

    def decide(self, name: str, kind: type[_Decision], make: Callable[[], _Decision]) -> _Decision:
        """What depends on the clock is decided once, or a later call would run other commands."""
        if name not in self._decisions:
            self._decisions[name] = to_builtins(make())
            self._save_decisions()
        return convert(self._decisions[name], kind)

    def decided(self, name: str, default: _Decision) -> _Decision:
        return self._decisions.get(name, default)

    def run(
        self, name: str, command: Sequence[str], printed: str = "", resumes: bool = False
    ) -> Result:
        """`printed` is a file for its standard output. A failure is told by the log's last line."""

        def announce() -> None:
            self.say(f"{name}: {shlex.join(command)}")

        logs = [*filter(None, [printed]), f"logs/{name}.log"]
        try:
            result = self.stages.run(name, command, logs=logs, resumes=resumes, on_start=announce)
        except StageError as error:
            last = self.log(name).strip().rpartition("\n")[2]
            last = "it was killed, perhaps for lack of memory" if error.was_killed else last
            raise DorbError(f"{name} failed: {last} (see {error.log})") from error
        self._began -= result.seconds * result.was_skipped
        return result

    def log(self, name: str) -> str:
        return (self.out / f"logs/{name}.log").read_text("utf-8", "replace")

    def say(self, text: str) -> None:
        left = tqdm.format_interval(max(self.seconds - self.spent, 0))
        tqdm.write(f"[{left} left] {text}", sys.stderr)

    @contextmanager
    def showing_the_time(self) -> Iterator[None]:
        """A bar, if there is a terminal."""
        layout, done = "{percentage:3.0f}% {bar} {desc} left", threading.Event()
        with tqdm(total=self.seconds, bar_format=layout, leave=False, disable=None) as bar:

            def tick() -> None:
                while not done.wait(1):
                    bar.n = min(self.spent, self.seconds)
                    bar.set_description_str(tqdm.format_interval(self.seconds - bar.n))

            (thread := threading.Thread(target=tick, daemon=True)).start()
            try:
                yield
            finally:
                done.set()
                thread.join()

    def _save_decisions(self) -> None:
        write_whole(self.out / _DECISIONS_FILE, json.dumps(self._decisions, indent=2).encode())


def require_own_folder(out: Path, given: Flags) -> None:
    """Until a run has decided anything, its flags may change, as after an error in one of them."""
    if not (out / _DECISIONS_FILE).is_file():
        is_free = not out.exists() or (
            out.is_dir() and all(x.name == FUNCTIONS_FOLDER for x in out.iterdir())
        )
        if not is_free:
            raise DorbError(
                f"--out {out} exists, and `dorb tune` did not make it: name a new folder"
            )
    elif len(_read_decisions(out)) > 1:
        earlier = read_yaml(out / SETTINGS_FILE)
        for name in sorted((earlier.keys() | given.keys()) - {"out"}):
            if earlier.get(name) != given.get(name):
                raise DorbError(
                    f"{out} holds a run with another {name}: name a new --out, or go on with "
                    f"`dorb tune {shlex.quote(str(out / SETTINGS_FILE))}`"
                )


def _read_decisions(out: Path) -> dict[str, Any]:
    if not (path := out / _DECISIONS_FILE).exists():
        return {"format_version": FORMAT_VERSION}
    decisions = read_json(path, dict[str, Any])
    if decisions.get("format_version") != FORMAT_VERSION:
        raise DorbError(f"{path} is not from `dorb tune`, or is from a newer release")
    return decisions
