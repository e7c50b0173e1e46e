"""`bandit.jsonl`, one line a round."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dorb_fairseq.files import write_whole, writing

FORMAT_VERSION = 1


class RunLog:
    """Checkpoints carry the lines, so the file can be put back as it was, in any folder."""

    def __init__(self, folder: Path, lines: Sequence[str], is_writer: bool) -> None:
        self.lines = list(lines)
        self._path = folder / "bandit.jsonl" if is_writer else None
        if self._path is not None:
            text = "".join(f"{line}\n" for line in lines).encode()
            found = self._path.read_bytes() if self._path.exists() else b""
            if found and not (text and found.startswith(text)):
                # Another run's, and not just rounds past our checkpoint.
                _set_aside(self._path, found)
            write_whole(self._path, text)

    def append(self, entry: Mapping[str, Any]) -> None:
        self.lines.append(json.dumps({"format_version": FORMAT_VERSION, **entry}))
        if self._path is not None:
            with writing(self._path), self._path.open("a", encoding="utf-8") as file:
                print(self.lines[-1], file=file)


def _set_aside(path: Path, content: bytes) -> None:
    """A run that keeps dying before its first checkpoint leaves one copy, the longest."""
    number = 1
    while (backup := path.with_name(f"{path.name}.{number}")).exists():
        kept = backup.read_bytes()
        if kept.startswith(content):
            return
        if content.startswith(kept):
            break
        number += 1
    with writing(backup):
        path.replace(backup)
