"""The bidirectional LSTM that reads every source made of text."""

from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder
from torch import Tensor, nn

from dorb_fairseq.models.memory import Memory


class MemoryEncoder(FairseqEncoder):
    def reorder_encoder_out(self, encoder_out: Memory, new_order: Tensor) -> Memory:
        return encoder_out.reordered(new_order)


class BiLstm(nn.Module):
    """Takes padding on either side. Its width counts both directions."""

    def __init__(self, input_width: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        # One LSTM for each direction: packed sequences would miss the CPU's fused kernel.
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.LSTM(inputs, width // 2, batch_first=True) for _ in range(2))
            for inputs in (input_width, *[width] * (layers - 1))
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        """The states [B, S, C], and the last of each direction [B, C]."""
        rows = torch.arange(len(states), device=states.device)
        positions = torch.arange(states.size(1), device=states.device)
        # Each direction reads a row's own tokens first and its padding last.
        orders = [(sign * positions + 2 * len(positions) * padding).argsort() for sign in (1, -1)]
        for layer in self.layers.children():
            states = self.dropout(states)
            read = [
                lstm(_rearranged(states, order))[0]
                for lstm, order in zip(layer.children(), orders, strict=True)
            ]
            states = torch.cat(
                [_rearranged(x, order.argsort()) for x, order in zip(read, orders, strict=True)], -1
            )
        last = (~padding).sum(1) - 1
        return states, torch.cat([x[rows, last] for x in read], -1)


class WordEncoder(MemoryEncoder):
    def __init__(self, dictionary: Dictionary, embed_tokens: nn.Embedding, lstm: BiLstm) -> None:
        super().__init__(dictionary)
        self.embed_tokens, self.lstm = embed_tokens, lstm

    def forward(self, src_tokens: Tensor, shown: Tensor | None = None, **unused: Any) -> Memory:
        """Reads the tokens `shown` [B, S], if given, and still copies the true ones."""
        padding = src_tokens == self.dictionary.pad()
        embedded = self.embed_tokens(src_tokens if shown is None else shown)
        states, summary = self.lstm(embedded, padding)
        return Memory(states, padding, summary, src_tokens)


def _rearranged(states: Tensor, order: Tensor) -> Tensor:
    return states.gather(1, order[..., None].expand_as(states))
