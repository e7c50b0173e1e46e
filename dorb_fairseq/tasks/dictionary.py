"""The fairseq dictionaries of prepared folders."""

import torch
from fairseq.data import Dictionary
from torch import Tensor

from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.prepared.words import SLOTS


class TokenizerDictionary(Dictionary):
    """Numbered as a pretrained model numbers its tokens, the special ones too."""

    def __init__(self, vocabulary: TokenizerVocabulary) -> None:
        self.symbols, self.count, self.nspecial = vocabulary.symbols, [1] * len(vocabulary), 0
        self.indices = {symbol: index for index, symbol in enumerate(self.symbols)}
        for role in ("bos", "pad", "eos", "unk"):
            index = getattr(vocabulary, role)
            setattr(self, f"{role}_index", index)
            setattr(self, f"{role}_word", self.symbols[index])


class SourceDictionary(TokenizerDictionary):
    """Prints tokens as in a source. Its `symbols`, which checkpoints record, are the same."""

    def __init__(self, vocabulary: TokenizerVocabulary) -> None:
        super().__init__(vocabulary)
        self._printed = vocabulary.source_symbols

    def __getitem__(self, index: int) -> str:
        return self._printed[index]


class OpenDictionary(Dictionary):
    """Prints copied words, numbered past its end. Its length, and a model's, stays the same."""

    def __init__(self) -> None:
        super().__init__()
        self._copied: list[str] = []
        self._copied_numbers: dict[str, int] = {}

    def __getitem__(self, index: int) -> str:
        beyond = int(index) - len(self)
        return self._copied[beyond] if beyond >= 0 else super().__getitem__(index)

    def fill_slots(self, tokens: Tensor, words: list[str]) -> Tensor:
        """Replaces slot k in `tokens` by `words[k]`, or by <unk> if there is no such word."""
        numbers = [*map(self._number, words), *[self.unk()] * (len(SLOTS) - len(words))]
        slots = tokens - self.index(SLOTS[0])
        filled = torch.tensor(numbers).to(tokens)[slots.clamp(min=0)]
        return tokens.where(slots < 0, filled)

    def _number(self, word: str) -> int:
        if word not in self._copied_numbers:
            self._copied_numbers[word] = len(self) + len(self._copied)
            self._copied.append(word)
        return self._copied_numbers[word]
