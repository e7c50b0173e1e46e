"""Counts the sources that two splits of a prepared folder share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from dorb_fairseq.example import Example
from dorb_fairseq.prepared import read_examples
from dorb_fairseq.text.likeness import fold

logger = logging.getLogger(__name__)


def warn_of_overlap(folder: Path, splits: Sequence[str], source: Callable[[Example], str]) -> None:
    """Reads the finished folder, so inputs that were dropped do not count."""

    def keys(split: str) -> Iterator[int]:
        texts = map(fold, map(source, read_examples(folder, split)))
        return map(hash, filter(None, texts))

    held_out = {split: set(keys(split)) for split in splits if split != "train"}
    # The training set only streams past, so memory does not grow with it.
    sources = {"train": set[int]().union(*held_out.values()).intersection(keys("train"))} | held_out
    for first, second in combinations(sources, 2):
        if count := len(sources[first] & sources[second]):
            logger.warning(
                "%s and %s share %d of their sources, which flatters scores", first, second, count
            )
