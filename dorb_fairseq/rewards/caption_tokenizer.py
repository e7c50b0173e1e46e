"""coco-caption's words for many texts at once, sparing most words the Penn Treebank's rules."""

import re
from collections.abc import Sequence

import numpy as np

from dorb_fairseq.rewards.ptb import (
    ABBREVIATION,
    FUSED_WORDS,
    LONGEST_WORD,
    caption_words,
    looks_across_spaces,
)
from dorb_fairseq.rewards.tokenizer import Tokenizer
from dorb_fairseq.rewards.words import Spans, code_points, hash_words, spans_of

_LETTER = "[A-Za-zÀ-ÖØ-öø-ÿ]"
_LOWER_CASE = code_points("".join(map(chr, range(256))).lower())
# One token but for a last point or comma: letters joined by hyphens, or by points.
_SIMPLE_WORD = re.compile(
    rf"(?!(?i:{'|'.join(FUSED_WORDS)})|{ABBREVIATION})"
    rf"{_LETTER}+(?:(?:-{_LETTER}+)+|(?:\.{_LETTER}+)+)?[.,]?"
)


class CaptionTokenizer(Tokenizer):
    def __init__(self) -> None:
        super().__init__(_read, needs_whole=looks_across_spaces, letter=_LETTER)
        self._fused = hash_words(spans_of(FUSED_WORDS))

    def _spell_plain(self, words: Spans, is_plain: np.ndarray) -> tuple[Spans, np.ndarray]:
        # Only plain words can lose their case this early: "Mass." keeps its point, "mass." not.
        words = words._replace(characters=_LOWER_CASE.take(words.characters, mode="clip"))
        return words, is_plain & ~np.isin(hash_words(words), self._fused)

    def _tokenize_word(self, word: str) -> Sequence[str]:
        if len(word) <= LONGEST_WORD and _SIMPLE_WORD.fullmatch(word):
            return (word.rstrip(".,").lower(),)
        return _read(word)


def _read(text: str) -> list[str]:
    # coco-caption splits again, at the no-break space inside a token such as "1 1/2".
    return " ".join(caption_words(text)).split()
