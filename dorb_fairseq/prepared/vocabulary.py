"""One vocabulary for sources and targets, numbered as fairseq numbers it."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import ClassVar

from dorb_fairseq.example import Example
from dorb_fairseq.text.normalise import tidy_spaces

# fairseq puts these before the symbols of every dictionary file.
SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
EOS = SPECIALS.index("</s>")
UNK = SPECIALS.index("<unk>")

# Losses that are not simply a character's. The manifest counts them under these names.
SPACES = " "  # in a run, or at an end of a text
BESIDE_ADDED_TOKENS = "<added>"  # spaces next to a tokenizer's added tokens, in a source
RARE_WORDS = "<unk>"

_EXTRA_SPACE = re.compile(r"\A | \Z|  ")


class Vocabulary(ABC):
    """Turns text into tokens and back. `encode` and `decode` make it a BPE to fairseq."""

    kind: ClassVar[str]
    symbols: Sequence[str]  # those after the specials
    keeps_spacing = True  # false for a folder from 0.1, whose white space was collapsed

    @abstractmethod
    def encode(self, text: str) -> str:
        """The text's tokens, with spaces between."""

    @abstractmethod
    def decode(self, tokens: str) -> str:
        """The text that they spell."""

    @abstractmethod
    def ids(self, text: str, source: str = "") -> list[int]:
        """The dictionary indices of a `source`, or of a text written for it, ending with EOS."""

    def source_ids(self, text: str, source: str = "") -> list[int]:
        """The same for what a model reads, where a vocabulary treats that differently."""
        return self.ids(text, source)

    def input_ids(self, text: str, example: Example) -> list[int]:
        """`source_ids`, or those of the example's own turns for a model that reads chats."""
        return self.source_ids(text, example.source)

    def cut_source(self, ids: list[int], limit: int) -> list[int]:
        return cut(ids, limit)

    def with_prefix(self, source: str) -> str:
        """The text that `source_ids` spell."""
        return source

    @abstractmethod
    def lost_characters(self, text: str, ids: Sequence[int], source: str = "") -> set[str]:
        """What of a text does not come back from its `ids`. Empty only if all of it does."""

    def lost_in_source(self, text: str, ids: Sequence[int], source: str = "") -> set[str]:
        """The same for `source_ids`."""
        return self.lost_characters(text, ids, source)

    def flattened(self, text: str) -> str:
        """The text as it is tokenised without `keeps_spacing`."""
        return tidy_spaces(text)

    @abstractmethod
    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where each token but EOS starts and ends, in a text whose spacing is tidy."""

    def unknown_words(self, source: str) -> Sequence[str]:
        """The tokens that the slots stand for, in this source and in texts written for it."""
        return ()

    def fill_slots(self, tokens: str, source: str) -> str:
        """Replaces each slot by the word of the source that it stands for."""
        return tokens

    def save(self, folder: Path, langs: Iterable[str]) -> None:
        dictionary = "".join(f"{symbol} 1\n" for symbol in self.symbols).encode()
        for lang in langs:
            dictionary_path(folder, lang).write_bytes(dictionary)

    def __len__(self) -> int:
        return len(SPECIALS) + len(self.symbols)


def dictionary_path(folder: Path, lang: str) -> Path:
    return folder / f"dict.{lang}.txt"


def cut(ids: list[int], limit: int) -> list[int]:
    """At most `limit` of them, still ending with EOS."""
    return ids if len(ids) <= limit else ids[: limit - 1] + ids[-1:]


class Losses:
    """Names what a text loses when it is turned into tokens and back."""

    def __init__(self, round_trip: Callable[[str], str]) -> None:
        """`round_trip` gives a text as it comes back from its tokens."""
        self._round_trip = round_trip
        self._survivals: dict[str, bool] = {}  # `functools.cache` would not reach a spawned worker

    def survives(self, part: str) -> bool:
        if part not in self._survivals:
            self._survivals[part] = self._round_trip(f"a{part}a") == f"a{part}a"
        return self._survivals[part]

    def between(self, text: str, back: str) -> set[str]:
        """The characters that keep `text` from coming back. For a lost accent, not its letter."""
        if text == back:
            return set()
        lost = {c for c in set(text) if not self.survives(c) and text.count(c) > back.count(c)}
        if _EXTRA_SPACE.search(text) and not self.survives("  "):
            lost.add(SPACES)
        return lost or _lost_in_context(text, back)


def _lost_in_context(text: str, back: str) -> set[str]:
    text, back = text.replace(" ", ""), back.replace(" ", "")
    if text == back:
        return {SPACES}
    first_changed = next((c for c, d in zip(text, back, strict=False) if c != d), text[-1:])
    return set(Counter(text) - Counter(back)) or {first_changed or SPACES}
