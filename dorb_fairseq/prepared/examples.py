"""A split's raw text: a JSON line for each input, and for each item the offset of its line.

An item is what fairseq batches: an (input, reference) pair in training, an input elsewhere.
"""

import json
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

from dorb_fairseq.example import Example
from dorb_fairseq.files import open_bytes
from dorb_fairseq.prepared.manifest import require_split

OFFSET = struct.Struct("<Q")

_to_json = json.JSONEncoder(ensure_ascii=False).encode  # `json.dumps` would make one for each line


def examples_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.examples.jsonl"


def offsets_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.examples.offsets"


def to_line(example: Example) -> bytes:
    return _to_json(vars(example)).encode() + b"\n"


def from_line(line: bytes) -> Example:
    return Example(**json.loads(line.decode()))


def read_examples(folder: Path, split: str) -> Iterator[Example]:
    """Streams a split's inputs in order, each once, with all its references."""
    require_split(folder, split)
    with open_bytes(examples_path(folder, split)) as file:
        yield from map(from_line, file)


class ItemExamples:
    """Looks up the example of a dataset item, reading only its line."""

    def __init__(self, folder: Path, split: str) -> None:
        self._location = (folder.absolute(), split)
        self._lines = _map_file(examples_path(folder, split))
        self._offsets = _map_file(offsets_path(folder, split))

    def __getitem__(self, item: int) -> Example:
        (start,) = OFFSET.unpack_from(self._offsets, item * OFFSET.size)
        return from_line(self._lines[start : self._lines.find(b"\n", start)])

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        # A memory map cannot be pickled, so a spawned worker opens its own.
        return type(self), self._location


def _map_file(path: Path) -> mmap.mmap:
    with open_bytes(path) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
