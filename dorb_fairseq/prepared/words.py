"""A vocabulary of whole words, extended for each input by the words of its source.

The dictionary ends in slots. Slot k stands for the k-th word of a source that the dictionary
lacks, in that source and in whatever is written for it, so a model can copy any word.

One space between two words needs no token. Any other gap has a token for each of its characters.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes
from dorb_fairseq.prepared.vocabulary import EOS, RARE_WORDS, SPECIALS, UNK, Vocabulary
from dorb_fairseq.text.normalise import tidy_spaces
from dorb_fairseq.text.scripts import UNSEGMENTED_CHARACTER

SLOTS = tuple(f"<slot-{number}>" for number in range(200))

# Punctuation carries this on each side where it touches a neighbour. Words never do, so one that
# is copied stays the same token whatever surrounds it.
JOINER = "￭"

_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSEGMENTED_CHARACTER}]+"
_WORD = rf"{_LETTERS}(?:(?<=\d)[.,](?=\d){_LETTERS})*"
_MARKER = regex.compile(r"</?[a-z]+>")
_SLOT = regex.compile(r"<slot-(\d+)>")
_GAP = "<U+"  # opens the token of a gap's character, as in <U+000A>
_SEAM = re.compile(rf" ?(?:{JOINER}|<U\+([0-9A-F]{{4}})>) ?")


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
                # Every text has the same total weight, or long sources would crowd out targets.
                weights[token] += 1 / len(tokens)
        words = sorted(  # gaps first: they are few, and no other token could stand in for one
            weights.keys() - markers, key=lambda x: (not x.startswith(_GAP), -weights[x], x)
        )
        return cls([*markers, *words[:room]])

    def encode(self, text: str) -> str:
        return " ".join(self._split(text))

    def decode(self, tokens: str) -> str:
        if "<" not in tokens:
            return _SEAM.sub("", tokens)
        return _SEAM.sub(_gap_character, _SLOT.sub(SPECIALS[UNK], tokens))

    def ids(self, text: str, source: str = "") -> list[int]:
        numbers, slots = self._numbers, _slot_numbers(self, source)
        ids = [numbers.get(token) or slots.get(token, UNK) for token in self._split(text)]
        if UNK in ids:  # White space without a token becomes one space, not <unk>.
            pairs = zip(ids, self._split(text), strict=True)
            ids = [index for index, token in pairs if index != UNK or not token.startswith(_GAP)]
        return [*ids, EOS]

    def lost_characters(self, text: str, ids: Sequence[int], source: str = "") -> set[str]:
        tokens = self._split(text)
        if len(ids) > len(tokens):  # so no gap was left out
            return {RARE_WORDS} if UNK in ids else set()
        slots = _slot_numbers(self, source)
        lost = (token for token in tokens if token not in self._numbers and token not in slots)
        return {self.decode(token) if token.startswith(_GAP) else RARE_WORDS for token in lost}

    def flattened(self, text: str) -> str:
        return tidy_spaces(text.replace(JOINER, " ").replace("\0", " "))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """A gap's tokens get an empty span. `text` is a source, so none of them is left out."""
        words = (match.span() for match in self._pattern.finditer(text))
        return [(0, 0) if token.startswith(_GAP) else next(words) for token in self._split(text)]

    def unknown_words(self, source: str) -> Sequence[str]:
        # Sorted, so that slots do not depend on the order in which a source is arranged.
        return sorted(set(self._split(source)).difference(self._numbers))[: len(SLOTS)]

    def fill_slots(self, tokens: str, source: str) -> str:
        if "<slot-" not in tokens:
            return tokens
        words = _slot_words(self, source)
        return _SLOT.sub(lambda slot: words.get(slot[0], SPECIALS[UNK]), tokens)

    def _split(self, text: str) -> list[str]:
        tokens = _tokens(self._pattern, text)
        return tokens if self.keeps_spacing else [x for x in tokens if not x.startswith(_GAP)]


def first_words(text: str, count: int, markers: Iterable[str] = ()) -> str:
    """Cuts a text after `count` words and punctuation marks."""
    excess = next(islice(_token_pattern(markers).finditer(text), count, None), None)
    return text if excess is None else text[: excess.start()].rstrip()


@lru_cache(maxsize=1024)  # every rollout of a batch asks again
def _slot_words(vocabulary: WordVocabulary, source: str) -> dict[str, str]:
    return dict(zip(SLOTS, vocabulary.unknown_words(source), strict=False))


@lru_cache(maxsize=1)  # each reference of a source asks again
def _slot_numbers(vocabulary: WordVocabulary, source: str) -> dict[str, int]:
    first = len(vocabulary) - len(SLOTS)
    return {word: slot for slot, word in enumerate(vocabulary.unknown_words(source), first)}


def _token_pattern(markers: Iterable[str]) -> "regex.Pattern[str]":
    whole = "|".join([*(rf"(?<!\S){regex.escape(marker)}(?!\S)" for marker in markers), _WORD])
    return regex.compile(rf"(?P<word>{whole})|[^\s\0\x1c-\x1f{JOINER}]", regex.V1)


@lru_cache(maxsize=16)  # a text is encoded, searched for slots, and checked for losses
def _tokens(pattern: "regex.Pattern[str]", text: str) -> list[str]:
    tokens: list[str] = []
    end = 0
    for match in pattern.finditer(text):
        token, start = match[0], match.start()
        if start == end and tokens:
            if match.lastgroup:
                tokens[-1] += JOINER
            else:
                token = JOINER + token
        elif not (tokens and text[end:start] == " "):
            tokens += _gap_tokens(text[end:start])
        tokens.append(token)
        end = match.end()
    return tokens + _gap_tokens(text[end:])


def _gap_tokens(gap: str) -> list[str]:
    return [f"{_GAP}{ord(character):04X}>" for character in gap]


def _gap_character(seam: re.Match[str]) -> str:
    return chr(int(seam[1], 16)) if seam[1] else ""
