"""Runs commands as stages, and skips those whose words and input files are as they were.

    stages = Stages(Path("work"))
    stages.run("mle", ["fairseq-train", "work/data", "--save-dir", "work/mle"], resumes=True)

A stage's outputs are its logs and what its command names after `--out` or `--save-dir`. Any other
path in the command is an input. Nothing is deleted: outputs that are out of date move to
`earlier/`. `dorb tune`, the recipes and the studies all run on this.
"""

import fcntl
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

from dorb_fairseq.errors import DorbError, Terminated
from dorb_fairseq.files import write_whole
from dorb_fairseq.prepared.own_files import own_files

FORMAT_VERSION = 1

_OUTPUT_FLAGS = ("--out", "--save-dir")
_NO_INPUT_FLAGS = ("--user-dir", "--tensorboard-logdir", "--log-file", "--aim-repo")
# Elsewhere a bare word is a name, as in `--task webnlg`, even beside a folder called so.
_BEFORE_A_PATH = re.compile(
    r"--(train|valid|test|features|images|encoder|.*-(tokenizer|model|embeddings))|model"
)


class Result(NamedTuple):
    seconds: float  # of the run that finished the stage
    cpu_seconds: float  # its user and system time, with that of its children
    was_skipped: bool


class StageError(DorbError):
    """A stage's command failed. `log` holds its standard error."""

    def __init__(self, name: str, log: Path, status: int) -> None:
        super().__init__(f"{name} failed: see {log}")
        self.log, self.was_killed = log, status == -signal.SIGKILL


class Stages:
    """The stages of one folder. Threads and processes may run them side by side."""

    def __init__(
        self,
        work: Path,
        folder: Path = Path(),
        *,
        cwd: Path = Path(),
        env: Mapping[str, str] | None = None,
        started: str | None = None,
    ) -> None:
        """Records and outputs are in `work / folder`, and commands run in `cwd` with `env`.

        `started` names the folder in `earlier/` that takes old outputs: by default, the time.
        """
        self._work, self._cwd, self._env = work.resolve(), cwd, env
        self._folder = self._work / folder
        self._started = started or time.strftime("%Y%m%d-%H%M%S")
        self._is_from_0_1 = (work / "data.done").is_file()  # whose stages have no records

    def run(
        self,
        name: str,
        command: Sequence[str],
        *,
        logs: Sequence[str] = (),
        resumes: bool = False,
        always: bool = False,
        outdates: Sequence[str] = (),
        on_start: Callable[[], object] = lambda: None,
    ) -> Result:
        """Runs `command`, unless the stage is done. Raises StageError if the command fails.

        Args:
            logs: one file for all that it prints, by default NAME.log, or two, for standard output
                and standard error.
            resumes: it goes on from its own outputs, so an interrupted stage keeps them. Such a
                stage is costly, so once finished it refuses other flags rather than start anew.
            always: the stage never counts as done.
            outdates: the stages whose outputs are set aside whenever this one's are.
            on_start: called just before the command starts.
        """
        logs = logs or [f"{name}.log"]
        with self._locked(name) as lock:
            if not self._begin(name, command, logs, resumes, outdates):
                record = self._record(name)
                return Result(record["seconds"], record.get("cpu_seconds", 0), was_skipped=True)
            on_start()
            start = time.monotonic()
            with ExitStack() as stack:
                files = [stack.enter_context((self._folder / log).open("wb")) for log in logs]
                status, used = run_program(command, self._cwd, self._env, files[0], files[-1], lock)
            if status:
                raise StageError(name, self._folder / logs[-1], status)
            times = {"seconds": round(time.monotonic() - start, 1), "cpu_seconds": round(used, 1)}
            if not always:  # a record with a time is what marks a stage as done
                self._write(name, self._record(name) | times)
        return Result(**times, was_skipped=False)

    def save(self, name: str, content: bytes) -> None:
        """Writes a file that is cheap enough to make in every run, such as the scores."""
        path = self._folder / name
        if self._present([name]) and not (path.is_file() and path.read_bytes() == content):
            if not (self._record(name) or self._is_from_0_1):
                raise _not_ours(path)
            self._set_aside([name])
        self._write(name, {"outputs": [name]})
        write_whole(path, content)

    @contextmanager
    def _locked(self, name: str) -> Iterator[IO[bytes]]:
        """Waits for whoever runs this stage. The system frees the lock of a killed process.

        The stage's program holds it too, since that lives on if only this process is killed.
        """
        (self._folder / ".stages").mkdir(parents=True, exist_ok=True)
        with (self._folder / ".stages" / f"{name}.lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"{name}: waiting for another run in {self._folder}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:
                pass  # some network file systems have no locks
            try:
                yield lock
            finally:
                with suppress(OSError):  # even if the program has left a child behind
                    fcntl.flock(lock, fcntl.LOCK_UN)

    def _begin(
        self,
        name: str,
        command: Sequence[str],
        logs: Sequence[str],
        resumes: bool,
        outdates: Sequence[str],
    ) -> bool:
        """Whether the stage has to run. If so, records it, and moves old outputs out of its way."""
        key, inputs, written = self._read_command(command)
        outputs = [*logs, *written]
        record = self._record(name) or self._adopt(name, command, key, inputs, outputs)
        is_same = record.get("key") == key
        if is_same and "seconds" in record and self._present(outputs) == outputs:
            self._write(name, record)
            return False
        if resumes and not is_same and _digests_in(record.get("key")) == _digests_in(key):
            if "seconds" in record and (present := self._present(written)):
                raise DorbError(
                    f"{self._folder / present[0]} was trained with other flags: give those, or "
                    "move that folder away to train anew"
                )
            is_same = True  # fairseq-train knows which flags a run may change
        if not is_same or "seconds" in record:
            leaving = self._present(outputs) if record else []
        else:
            leaving = [] if resumes else self._present(written)
        for path in inputs:
            if any(path.resolve().is_relative_to(self._folder / output) for output in leaving):
                raise DorbError(f"{path} is an input of the stage {name}, and among its outputs")
        for other in outdates if leaving or "seconds" in record else ():
            if stale := self._record(other):
                self._set_aside(self._present(stale["outputs"]))
        self._set_aside(leaving)
        self._write(name, {"key": key, "outputs": outputs})
        return True

    def _read_command(self, command: Sequence[str]) -> tuple[list[str], list[Path], list[str]]:
        """Its key, inputs and outputs.

        The key is its words with a digest in place of each input's path, so that files may move.
        """
        key, outputs, flag = [command[0]], [], ""
        inputs: list[Path] = []
        digests: dict[str, str] = {}  # one large corpus may be named for each split
        for word in command[1:]:
            if word.startswith("--"):
                flag, _, word = word.partition("=")
                key.append(flag)
            if word and flag in _OUTPUT_FLAGS:
                place = self._cwd / word
                word = os.path.relpath(place.parent.resolve() / place.name, self._folder)
                outputs.append(word)
            elif flag not in _NO_INPUT_FLAGS:
                for text in list(self._paths_in(word, flag)):
                    if text not in digests:
                        inputs += (files := self._files_of(self._cwd / text)).values()
                        digests[text] = _digest(files)
                    word = word.replace(text, digests[text])
            key += [word] if word else []
        return key, inputs, outputs

    def _paths_in(self, word: str, flag: str) -> Iterator[str]:
        """The word itself, or the paths in one such as `mine.py:avoid,qpp:model=FOLDER`."""

        def is_path(text: str, before: str) -> bool:
            looks_so = "/" in text or "." in text or _BEFORE_A_PATH.fullmatch(before)
            return bool(text and looks_so) and os.path.exists(self._cwd / text)  # noqa: PTH110

        if is_path(word, flag):
            yield word
            return
        for part in re.split("[,:]", word):
            option, _, value = part.rpartition("=")
            if is_path(value := value.strip("'\""), option):
                yield value
            elif option == "run":  # a program and its arguments
                yield from (text for text in value.split() if (self._cwd / text).is_file())

    def _files_of(self, path: Path) -> dict[str, Path]:
        """By their names within it. Notes in a prepared folder and hidden files do not count."""
        if not path.is_dir():
            return {"": path}
        if own := own_files(path):
            return {name: path / name for name in own}
        files = []
        for parent, folders, names in os.walk(path, followlinks=True):
            folders[:] = [
                name
                for name in folders
                if not name.startswith(".") and Path(parent, name).resolve() != self._work
            ]
            files += [Path(parent, name) for name in names if not name.startswith(".")]
        return {str(file.relative_to(path)): file for file in sorted(files) if file.is_file()}

    def _adopt(
        self,
        name: str,
        command: Sequence[str],
        key: list[str],
        inputs: Sequence[Path],
        outputs: Sequence[str],
    ) -> dict[str, Any]:
        """Makes a record for outputs of version 0.1, which only wrote a command to NAME.done."""
        present = [self._folder / output for output in self._present(outputs)]
        if not present:
            return {}
        log, done = self._folder / outputs[0], self._folder / f"{name}.done"
        if not (self._is_from_0_1 and present[0].is_file()):
            raise _not_ours(present[0])
        ended = (done if done.exists() else present[0]).stat().st_mtime_ns
        if not log.exists() or any(path.stat().st_ctime_ns > ended for path in inputs):
            return {"outputs": outputs}
        if not done.exists():
            self._set_aside([log.name])
            return {"key": key, "outputs": outputs}
        is_same = done.read_text() == " ".join(command) + "\n"
        return {"key": key if is_same else [*key, "?"], "outputs": outputs, "seconds": 0}

    def _present(self, names: Sequence[str]) -> list[str]:
        paths = {name: self._folder / name for name in names}
        return [
            name
            for name, path in paths.items()
            if (any(path.iterdir()) if path.is_dir() else os.path.lexists(path))
        ]

    def _set_aside(self, names: Sequence[str]) -> None:
        for name in names:
            earlier = self._folder / "earlier" / self._started
            places = (earlier / (f"{name}.{number}" if number else name) for number in count())
            place = next(place for place in places if not os.path.lexists(place))
            place.parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).rename(place)
            print(f"{name} is out of date, and now in {earlier}", file=sys.stderr)

    def _record(self, name: str) -> dict[str, Any]:
        path = self._folder / ".stages" / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _write(self, name: str, record: dict[str, Any]) -> None:
        content = json.dumps({"format_version": FORMAT_VERSION, **record}).encode()
        write_whole(self._folder / ".stages" / f"{name}.json", content)


def run_program(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None,
    out: IO[bytes],
    err: IO[bytes],
    lock: IO[bytes],
) -> tuple[int, float]:
    """The command's exit status and CPU seconds."""
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            pass_fds=[lock.fileno()],
        )
    except OSError as error:
        err.write(f"{command[0]}: {error.strerror}\n".encode())
        return 127, 0
    try:
        _, status, usage = os.wait4(process.pid, 0)  # its own, whatever other threads run
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, Terminated):
            process.terminate()
        process.wait()  # a training saves before it ends
        raise
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_utime + usage.ru_stime


def _digest(files: dict[str, Path]) -> str:
    """Of the content: a date changes with a copy, and may stay when a file is replaced."""
    digest = hashlib.sha256()
    for name, path in files.items():
        digest.update(os.fsencode(f"{name}\0{path.stat().st_size}\0"))
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _digests_in(key: list[str] | None) -> set[str] | None:
    return None if key is None else set(re.findall("[0-9a-f]{64}", " ".join(key)))


def _not_ours(path: Path) -> DorbError:
    return DorbError(f"{path} exists, and no stage wrote it: move it, or choose another folder")
