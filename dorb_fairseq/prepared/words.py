"""A vocabulary of whole words, extended for each input by the words of its source.

The dictionary ends in slots. Slot k stands for the k-th word of a source that the dictionary
lacks, in that source and in whatever is written for it, so a model can copy any word.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes
from dorb_fairseq.prepared.vocabulary import EOS, SPECIALS, UNK, Vocabulary, tidy_spaces
from dorb_fairseq.text.scripts import UNSEGMENTED_CHARACTER

SLOTS = tuple(f"<slot-{number}>" for number in range(200))

# Punctuation carries this on each side where it touches a neighbour. Words never do, so one that
# is copied stays the same token whatever surrounds it.
JOINER = "￭"

_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSEGMENTED_CHARACTER}]+"
_WORD = rf"{_LETTERS}(?:(?<=\d)[.,](?=\d){_LETTERS})*"
_MARKER = regex.compile(r"</?[a-z]+>")
_SLOT = regex.compile(r"<slot-(\d+)>")
_SEAM = regex.compile(f" ?{JOINER} ?")


class WordVocabulary(Vocabulary):
    kind = "words"

    def __init__(self, words: Sequence[str]) -> None:
        self.symbols = [*words, *SLOTS]
        self._numbers = {word: number for number, word in enumerate(words, len(SPECIALS))}
        self._pattern = _token_pattern(filter(_MARKER.fullmatch, words))

    @classmethod
    def load(cls, dictionary: Path) -> "WordVocabulary":
        with open_bytes(dictionary) as file:  # not as a user's text: U+FEFF may be a symbol
            symbols = [line.decode(errors="replace").rpartition(" ")[0] for line in file]
        if tuple(symbols[-len(SLOTS) :]) != SLOTS:
            raise DorbError(f"{dictionary} does not end in its slots: run `dorb prepare` again")
        return cls(symbols[: -len(SLOTS)])

    @classmethod
    def train(cls, texts: Iterable[str], max_size: int, markers: Sequence[str]) -> "WordVocabulary":
        """Keeps the markers and the commonest words, up to `max_size` symbols beside the slots."""
        room = max_size - len(SPECIALS) - len(markers)
        if room < 1:
            raise DorbError(f"--vocab-size {max_size} leaves no room for a word")
        pattern = _token_pattern(markers)
        weights: dict[str, float] = defaultdict(float)
        for text in texts:
            tokens = _tokens(pattern, text)
            for token in tokens:
                # Texts weigh alike, or long sources would crowd out the words to be written.
                weights[token] += 1 / len(tokens)
        words = sorted(weights.keys() - markers, key=lambda word: (-weights[word], word))
        return cls([*markers, *words[:room]])

    def encode(self, text: str) -> str:
        return " ".join(_tokens(self._pattern, text))

    def decode(self, tokens: str) -> str:
        return _SEAM.sub("", _SLOT.sub(SPECIALS[UNK], tidy_spaces(tokens)))

    def ids(self, text: str, source: str = "") -> list[int]:
        first_slot = len(self) - len(SLOTS)
        slots = {word: slot for slot, word in enumerate(self.unknown_words(source), first_slot)}
        tokens = _tokens(self._pattern, text)
        return [*(self._numbers.get(token) or slots.get(token, UNK) for token in tokens), EOS]

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._pattern.finditer(text)]

    def unknown_words(self, source: str) -> Sequence[str]:
        # Sorted, so that slots do not depend on the order in which a source is arranged.
        unknown = {token for token in _tokens(self._pattern, source) if token not in self._numbers}
        return sorted(unknown)[: len(SLOTS)]

    def fill_slots(self, tokens: str, source: str) -> str:
        if "<slot-" not in tokens:
            return tokens
        words = _slot_words(self, source)
        return _SLOT.sub(lambda slot: words.get(slot[0], SPECIALS[UNK]), tokens)


def first_words(text: str, count: int, markers: Iterable[str] = ()) -> str:
    """Cuts a text after `count` words and punctuation marks."""
    excess = next(islice(_token_pattern(markers).finditer(text), count, None), None)
    return text if excess is None else text[: excess.start()].rstrip()


@lru_cache(maxsize=1024)  # every rollout of a batch asks again
def _slot_words(vocabulary: WordVocabulary, source: str) -> dict[str, str]:
    return dict(zip(SLOTS, vocabulary.unknown_words(source), strict=False))


def _token_pattern(markers: Iterable[str]) -> "regex.Pattern[str]":
    whole = "|".join([*(rf"(?<!\S){regex.escape(marker)}(?!\S)" for marker in markers), _WORD])
    return regex.compile(rf"(?P<word>{whole})|[^\s\0\x1c-\x1f{JOINER}]", regex.V1)


@lru_cache(maxsize=16)  # a source is encoded with each of its references
def _tokens(pattern: "regex.Pattern[str]", text: str) -> list[str]:
    tokens: list[str] = []
    end = -1
    for match in pattern.finditer(text):
        token = match[0]
        if match.start() == end:
            if match.lastgroup:
                tokens[-1] += JOINER
            else:
                token = JOINER + token
        tokens.append(token)
        end = match.end()
    return tokens
