"""What `dorb prepare` prints about the finished folder: counts, losses and shared sources."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from dorb_fairseq.example import Example
from dorb_fairseq.prepared import read_examples
from dorb_fairseq.prepared.manifest import SplitCounts
from dorb_fairseq.prepared.vocabulary import BESIDE_ADDED_TOKENS, RARE_WORDS, SPACES
from dorb_fairseq.text.normalise import fold

logger = logging.getLogger(__name__)

_SHOWN_CHARACTERS = 20
_NAMES = {
    "\n": "line breaks",
    "\r": "carriage returns",
    "\t": "tabs",
    SPACES: "extra spaces",
    BESIDE_ADDED_TOKENS: "a source's spacing beside added tokens",
}


def describe(counts: SplitCounts, max_length: int) -> Iterator[str]:
    reasons = ", ".join(f"{n:,} {reason}" for reason, n in counts.dropped_by_reason.items())
    yield (
        f"{counts.inputs:,} inputs and {counts.references:,} references kept, "
        f"{counts.dropped:,} dropped" + (f" ({reasons})" if reasons else "")
    )
    for side, cut in counts.cut.items():
        if cut["texts"]:
            yield (
                f"cut {cut['texts']:,} of its {side} at --max-length {max_length}, losing "
                f"{cut['tokens']:,} tokens ({cut['tokens'] / cut['of_tokens']:.1%} of all {side}')"
            )
    lost = Counter(counts.lost_characters)
    if rare := lost.pop(RARE_WORDS, 0):
        yield f"inputs with words that become <unk>: {rare:,}"
    if lost:
        shown = ", ".join(f"{_name(c)} {n:,}" for c, n in lost.most_common(_SHOWN_CHARACTERS))
        rest = len(lost) - _SHOWN_CHARACTERS
        more = f", and {rest:,} more in manifest.json" if rest > 0 else ""
        yield f"the tokenizer loses these characters, in so many inputs: {shown}{more}"


def _name(character: str) -> str:
    """In words where it would not show by itself."""
    if character in _NAMES:
        return _NAMES[character]
    if unicodedata.category(character)[0] in "CMZ":
        return unicodedata.name(character, "").lower() or f"U+{ord(character):04X}"
    return repr(character)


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
