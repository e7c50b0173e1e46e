"""Holds a split on disk between reading the corpus and encoding it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.limits import example_excess
from dorb_fairseq.prepared.examples import from_line, to_line
from dorb_fairseq.prepared.manifest import SplitCounts

T = TypeVar("T")

_SHOWN_CHARACTERS = 60


@dataclass
class Spool:
    """A split on disk, to be read again without parsing or decompressing the corpus."""

    path: Path
    inputs: int = 0
    has_references: bool = False

    def __len__(self) -> int:
        return self.inputs

    def __iter__(self) -> Iterator[Example]:
        with self.path.open("rb") as file:
            yield from map(from_line, file)


def write_spool(
    examples: Iterable[Example | Dropped],
    folder: Path,
    split: str,
    counts: SplitCounts,
    needs_references: bool,
) -> Spool:
    spool = Spool(folder / f"{split}.spool")
    with spool.path.open("wb") as file:
        for example in progress(examples, f"reading {split}"):
            if isinstance(example, Dropped):
                counts.drop(example.reason)
            elif split == "train" and not example.source:
                counts.drop("empty source")
            elif split == "train" and needs_references and not example.references:
                counts.drop("no reference")
            elif excess := example_excess(example):
                if split != "train":
                    # Neither its number here nor a flag would show where it is in the user's files.
                    start = example.source[:_SHOWN_CHARACTERS]
                    raise DorbError(f"the {split} input that starts {start!r} {excess}")
                counts.drop("over a size limit")
            else:
                file.write(to_line(example))
                spool.inputs += 1
                spool.has_references |= bool(example.references)
    if split != "test" and needs_references and not spool.has_references:
        raise DorbError(f"the {split} split holds no input with a reference")
    if not spool.inputs:
        raise DorbError(f"the {split} split holds no input")
    return spool


def progress(inputs: Iterable[T], step: str) -> Iterable[T]:
    # Bars show only on a terminal, so a script's stderr holds just the messages.
    return tqdm(inputs, desc=step, unit=" inputs", leave=False, disable=None)
