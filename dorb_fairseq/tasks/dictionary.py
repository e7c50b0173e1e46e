"""A fairseq dictionary that can also print the words that a model copied."""

import torch
from fairseq.data import Dictionary
from torch import Tensor

from dorb_fairseq.prepared.words import SLOTS


class OpenDictionary(Dictionary):
    """Numbers copied words past its end. Its length, and so a model's size, stays the same."""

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
