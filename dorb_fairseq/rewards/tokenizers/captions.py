"""coco-caption's tokens for many texts at once. Most words skip the slow Penn Treebank rules."""

import re
import string
from collections.abc import Sequence

import numpy as np

from dorb_fairseq.rewards.kernels.words import Spans, code_points, hash_words, spans_of
from dorb_fairseq.rewards.tokenizers.base import Tokenizer
from dorb_fairseq.rewards.tokenizers.ptb import (
    ABBREVIATIONS,
    CAPITALISED_ABBREVIATIONS,
    FUSED_WORDS,
    LONGEST_WORD,
    caption_words,
    looks_across_spaces,
)

_LATIN_1 = "A-Za-zÀ-ÖØ-öø-ÿ"
_LETTER, _ALNUM = f"[{_LATIN_1}]", f"[{_LATIN_1}0-9]"
_LOWER_CASE = code_points("".join(map(chr, range(256))).lower())
_ENDINGS = ".,;:!?"
# One token but for its ending: letters and digits, joined by hyphens or else by points.
_SIMPLE_WORD = re.compile(
    rf"(?!(?i:{'|'.join(FUSED_WORDS)})){_LETTER}{_ALNUM}*"
    rf"(?:(?:-{_ALNUM}+)+|(?:[.!?]{_LETTER}{_ALNUM}*)+)?[{_ENDINGS}]?"
)
# A point after one of these may belong to the word.
_BEFORE_POINT = {
    word.partition(".")[0].lower()
    for word in [*ABBREVIATIONS.split(), *CAPITALISED_ABBREVIATIONS.split(), *string.ascii_letters]
}


class CaptionTokenizer(Tokenizer):
    def __init__(self) -> None:
        super().__init__(_read, needs_whole=looks_across_spaces, letter=_LETTER)
        self._fused = hash_words(spans_of(FUSED_WORDS))

    def _spell_plain(self, words: Spans, is_plain: np.ndarray) -> tuple[Spans, np.ndarray]:
        # Only plain words can lose their case this early: "Mass." keeps its point, "mass." not.
        words = words._replace(characters=_LOWER_CASE.take(words.characters, mode="clip"))
        return words, is_plain & ~np.isin(hash_words(words), self._fused)

    def _tokenize_word(self, word: str) -> Sequence[str]:
        lower = word.lower()
        is_abbreviated = lower.partition(".")[0] in _BEFORE_POINT
        if not is_abbreviated and len(word) <= LONGEST_WORD and _SIMPLE_WORD.fullmatch(word):
            return (lower.rstrip(_ENDINGS),)
        return _read(word)


def _read(text: str) -> list[str]:
    # coco-caption splits again, at the no-break space inside a token such as "1 1/2".
    return " ".join(caption_words(text)).split()
