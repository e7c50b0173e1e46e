"""One vocabulary for sources and targets, numbered as fairseq numbers it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

# fairseq puts these before the symbols of every dictionary file.
SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
EOS = SPECIALS.index("</s>")
UNK = SPECIALS.index("<unk>")


class Vocabulary(ABC):
    """Turns text into tokens and back. `encode` and `decode` make it a BPE to fairseq."""

    kind: ClassVar[str]
    symbols: Sequence[str]  # those after the specials
    keeps_spacing = True  # off for a folder whose texts were flattened, as its model knows them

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


def tidy_spaces(text: str) -> str:
    """One space for each run of white space, and none at the ends."""
    return " ".join(text.split())
