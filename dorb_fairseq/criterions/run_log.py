"""`bandit.jsonl`, one line a round."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dorb_fairseq.files import write_whole, writing

FORMAT_VERSION = 1


class RunLog:
    """Checkpoints carry the lines, so the file can be put back as it was, in any folder."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = list(lines)
        self._path: Path | None = None

    def open(self, path: Path) -> None:
        """Only the process that saves checkpoints keeps the file."""
        self._path = path
        text = "".join(f"{line}\n" for line in self.lines).encode()
        found = path.read_bytes() if path.exists() else b""
        if found and not (text and found.startswith(text)):
            set_aside(path)  # another run's, and not just rounds past our checkpoint
        write_whole(path, text)

    def append(self, entry: Mapping[str, Any]) -> None:
        self.lines.append(json.dumps({"format_version": FORMAT_VERSION, **entry}))
        if self._path is not None:
            with writing(self._path), self._path.open("a", encoding="utf-8") as file:
                print(self.lines[-1], file=file)


def set_aside(path: Path) -> None:
    """Keeps a file as NAME.1 or the next. A run that keeps dying leaves one copy, the longest."""
    content, number = path.read_bytes(), 1
    while (backup := path.with_name(f"{path.name}.{number}")).exists():
        kept = backup.read_bytes()
        if kept.startswith(content):
            return
        if content.startswith(kept):
            break
        number += 1
    with writing(backup):
        path.replace(backup)
