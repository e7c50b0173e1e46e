"""Decides which stages of a recipe or a study are done, from their commands and their inputs.

Nothing is deleted: what a stage made from other inputs moves to `earlier/`.
`common.sh` runs this file, and `studies/workbench.py` imports it.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import write_whole
from dorb_fairseq.prepared.own_files import own_files

FORMAT_VERSION = 1

_OUTPUT_FLAGS = ("--out", "--save-dir")
_NO_INPUT_FLAGS = ("--user-dir", "--tensorboard-logdir", "--log-file", "--aim-repo")
# Elsewhere a bare word is a name, as in `--task webnlg`, even beside a folder called so.
_BEFORE_A_PATH = re.compile(
    r"--(train|valid|test|features|images|encoder|.*-(tokenizer|model|embeddings))|model"
)


class Stages:
    """The stages whose records and outputs are in `folder`, and whose commands run in `cwd`."""

    def __init__(self, work: Path, started: str, folder: Path = Path(), cwd: Path = Path()) -> None:
        """`folder` is relative to `work`. The time `started` names this run's part of `earlier`."""
        self._work, self._cwd, self._started = work.resolve(), cwd, started
        self._folder = self._work / folder
        self._is_from_0_1 = (work / "data.done").is_file()  # whose stages have no records

    def begin(
        self,
        name: str,
        command: Sequence[str],
        logs: Sequence[str],
        resumes: bool = False,
        outdates: Sequence[str] = (),
    ) -> bool:
        """Whether the stage has to run. If so, its outputs' places are cleared and claimed.

        With `resumes`, an interrupted stage keeps its outputs, and a finished one is too dear to
        redo for a flag alone. `outdates` names the stages whose results go with this one's.
        """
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

    def finish(self, name: str, seconds: float) -> None:
        self._write(name, {**self._record(name), "seconds": seconds})

    def seconds(self, name: str) -> float:
        return self._record(name)["seconds"]

    def save(self, name: str, content: bytes) -> None:
        """Writes a file that is cheap enough to make in every run, such as the scores."""
        path = self._folder / name
        if self._present([name]) and not (path.is_file() and path.read_bytes() == content):
            if not (self._record(name) or self._is_from_0_1):
                raise _not_ours(path)
            self._set_aside([name])
        self._write(name, {"outputs": [name]})
        write_whole(path, content)

    def _read_command(self, command: Sequence[str]) -> tuple[list[str], list[Path], list[str]]:
        """Its words with digests for paths, so that files may move; its inputs; and its outputs."""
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
        """A record for what is there without one. Version 0.1 kept only a finished command."""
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


def main(work: str, started: str, action: str, name: str, *rest: str) -> None:
    """The actions are `begin NAME OUTDATED COMMAND...`, `finish NAME SECONDS` and `save NAME`."""
    stages = Stages(Path(work), started)
    if action == "begin":
        outdates, *command = rest
        resumes = command[0] == "fairseq-train"
        is_due = stages.begin(name, command, [f"{name}.log"], resumes, outdates.split())
        print("due" if is_due else "done")
    elif action == "finish":
        stages.finish(name, int(rest[0]))
    else:
        stages.save(name, sys.stdin.buffer.read())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (DorbError, OSError) as error:
        sys.exit(str(error))
