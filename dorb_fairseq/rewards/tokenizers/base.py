"""Turns texts into token ids, in compiled code for words of letters and in Python for the rest."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from dorb_fairseq.rewards.kernels.words import (
    Spans,
    bounds_of,
    character_kinds,
    code_points,
    find_words,
    hash_words,
    number_words,
    spans_of,
)
from dorb_fairseq.rewards.tokenizers.word_cache import cache_words

Encoded = tuple[np.ndarray, np.ndarray]
_shared: ContextVar[dict[Hashable, Encoded]] = ContextVar("shared tokens")


@contextmanager
def sharing_tokens() -> Iterator[None]:
    """Inside, rewards with one tokenizer, such as the ROUGEs, split the same texts only once."""
    outside = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(outside)


class Tokenizer:
    """Gives the tokens that `tokenize` would, as numbers.

    A text goes to `tokenize` whole if `needs_whole` says so. In any other, a word's tokens must
    not depend on its neighbours.

    Three character classes let most words skip `tokenize`. A word of `letter`s is plain: it
    must be one token as it stands. A `mark` that ends such a word must read as it would after a
    space. A `separator` must read as a space.

    With `split_han` a Han character counts as a word, so that Chinese repeats too.
    `stem` then replaces every token.
    """

    def __init__(
        self,
        tokenize: Callable[[str], Sequence[str]],
        *,
        needs_whole: Callable[[str], bool] | None = None,
        letter: str = "[A-Za-z0-9]",
        mark: str | None = None,
        separator: str | None = None,
        lowercase: bool = False,
        split_han: bool = False,
        stem: Callable[[str], str] | None = None,
    ) -> None:
        self._tokenize = tokenize
        self._tokenize_cached = cache_words(self._tokenize_word)
        self._needs_whole = needs_whole
        self._kinds = character_kinds(letter, mark, separator)
        self._lowercase = lowercase
        self._split_han = split_han
        self._stem = stem and cache_words(stem)

    def __call__(self, texts: Sequence[str]) -> Encoded:
        """The ids of all texts end to end [T], and where each text starts [texts + 1].

        Ids count from 0, and hold for this call only.
        """
        shared = _shared.get(None)
        if shared is None:
            return self._ids(texts)
        key = (self, *texts)
        if key not in shared:
            shared[key] = self._ids(texts)
        return shared[key]

    def hashes(self, texts: Sequence[str]) -> Encoded:
        """The same with 64-bit hashes for ids, which hold across calls and processes."""
        spellings, tokens, starts = self._split(texts)
        return hash_words(spellings)[tokens], starts

    def _ids(self, texts: Sequence[str]) -> Encoded:
        spellings, tokens, starts = self._split(texts)
        return number_words(spellings)[0][tokens], starts

    def _split(self, texts: Sequence[str]) -> tuple[Spans, np.ndarray, np.ndarray]:
        """Spellings, which may repeat; each token's among them [T]; and where texts start."""
        texts = list(map(str.lower, texts) if self._lowercase else texts)
        whole = np.flatnonzero(list(map(self._needs_whole, texts)) if self._needs_whole else [])
        whole_tokens = [self._tokenize(texts[index]) for index in whole]
        for index in whole:
            texts[index] = "x"  # One word, which then stands for all the text's tokens.
        joined = " ".join(texts)
        found, is_plain = find_words(code_points(joined), self._kinds, self._split_han)
        first_words = np.searchsorted(found.starts, bounds_of(texts) + np.arange(len(texts) + 1))
        words, firsts = number_words(found)
        distinct = Spans(found.characters, found.starts[firsts], found.ends[firsts])
        distinct, is_plain = self._spell_plain(distinct, is_plain[firsts])

        # A plain word is its own spelling. Any other gives way to a list of tokens.
        others = np.flatnonzero(~is_plain)
        lists = [*map(self._tokenize_cached, _strings(joined, distinct, others)), *whole_tokens]
        entries = np.arange(len(firsts))
        entries[others] = len(firsts) + np.arange(len(others))
        words = entries[words]
        words[first_words[whole]] = len(firsts) + len(others) + np.arange(len(whole))
        bounds = np.concatenate([np.arange(len(firsts)), len(firsts) + bounds_of(lists)])
        tokens, word_starts = _expand(words, bounds)

        listed = list(itertools.chain.from_iterable(lists))
        if self._stem:
            strings = [*_strings(joined, distinct, np.arange(len(firsts))), *listed]
            return spans_of(list(map(self._stem, strings))), tokens, word_starts[first_words]
        return _concatenate(distinct, spans_of(listed)), tokens, word_starts[first_words]

    def _spell_plain(self, words: Spans, is_plain: np.ndarray) -> tuple[Spans, np.ndarray]:
        """A subclass may respell plain words in place, or find that some are not plain."""
        return words, is_plain

    def _tokenize_word(self, word: str) -> Sequence[str]:
        # Between two others, since some tokenizers have rules for the ends of a text.
        return self._tokenize(f"x {word} x")[1:-1]


def _strings(text: str, words: Spans, chosen: np.ndarray) -> list[str]:
    spans = zip(words.starts[chosen].tolist(), words.ends[chosen].tolist(), strict=True)
    return [text[start:end] for start, end in spans]


def _concatenate(first: Spans, second: Spans) -> Spans:
    shift = len(first.characters)
    shifted = (second.characters, second.starts + shift, second.ends + shift)
    return Spans(*map(np.concatenate, zip(first, shifted, strict=True)))


def _expand(words: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replaces each w of [W] by bounds[w] to bounds[w + 1] - 1, and says where each starts."""
    counts = np.diff(bounds)[words]
    starts = np.concatenate([[0], np.cumsum(counts)])
    return np.arange(starts[-1]) + np.repeat(bounds[words] - starts[:-1], counts), starts
