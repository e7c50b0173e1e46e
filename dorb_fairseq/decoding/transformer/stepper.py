"""Steps a Transformer decoder without ever copying or reordering its KV cache.

The cache, `memories`, has one row for each node, which is written once. A node holds only the row
numbers of its ancestors.
"""

from functools import partial

import torch
from torch import Tensor

from dorb_fairseq.decoding.grid import Grid
from dorb_fairseq.decoding.kernels import attend, can_compile
from dorb_fairseq.decoding.transformer.layout import Layout

_SHORT_SOURCE = 32  # tokens; the compiled kernel has less overhead than a batched product
_FIRST_ROWS = 2**15  # more are added on demand, since most outputs end far short of their limit


class TransformerStepper:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.memories = [x.detach()[0, :0] for x in layout.source_memories]  # [rows, 2, H, D]
        padding = layout.padding
        rows = torch.arange(padding.numel(), device=padding.device).view(padding.shape)
        self._source_rows = rows.masked_fill(padding, -1)  # [B, S]
        self._has_grid = padding.size(1) > _SHORT_SOURCE or not can_compile(self.memories[0])
        self.restart()

    def restart(self, most_nodes: int = 0) -> None:
        self._inputs = torch.arange(len(self._source_rows), device=self._source_rows.device)  # [N]
        self._ancestors = self._source_rows[:, :0]  # [N, steps so far]
        self._used, self._most_nodes = 0, most_nodes
        if not most_nodes:
            self.memories = [memory[:0].clone() for memory in self.memories]
        self._reserve(min(most_nodes, _FIRST_ROWS))

    def extend(self, parents: Tensor | None, tokens: Tensor) -> Tensor:
        layout = self._layout
        if parents is not None:
            self._inputs = self._inputs.take(parents)
            self._ancestors = self._ancestors.index_select(0, parents)
            if self._has_grid:
                self._read_source = partial(layout.read_source, Grid(self._inputs))
            else:
                self._read_source = partial(
                    _read_rows, layout, self._source_rows.index_select(0, self._inputs)
                )

        first, end = self._used, self._used + tokens.size(0)
        if end > self.memories[0].size(0):
            # Beam search does not say how far it will go.
            self._reserve(min(2 * end, self._most_nodes) if self._most_nodes else 2 * end)
        self._used = end
        own_rows = torch.arange(first, end, device=tokens.device)[:, None]
        self._ancestors = torch.cat([self._ancestors, own_rows], dim=1)
        distances = torch.arange(self._ancestors.size(1) - 1, -1, -1, device=tokens.device)
        bias = layout.bias(distances).T.contiguous() if layout.bias else None  # [H, steps]

        x = layout.embed(tokens, distances[:1])  # [N, C]
        for index, layer in enumerate(layout.layers):
            x = layer(x, partial(self._read_prefix, index, bias), partial(self._read_source, index))
        return layout.project(x).float()

    def _read_prefix(self, index: int, bias: Tensor | None, x: Tensor) -> Tensor:
        attention, memory = self._layout.layers[index].prefix, self.memories[index]
        parts = attention.project(x)
        memory[self._used - x.size(0) : self._used] = parts[:, 1:]
        return attend(parts[:, 0].contiguous(), memory, self._ancestors, attention.scale, bias)

    def _reserve(self, rows: int) -> None:
        for index, memory in enumerate(self.memories):
            if rows > len(memory):
                self.memories[index] = memory.new_empty(rows, *memory.shape[1:])
                self.memories[index][: self._used] = memory[: self._used]


def _read_rows(layout: Layout, rows: Tensor, index: int, x: Tensor) -> Tensor:
    """As `Layout.read_source`, for nodes that each list the `rows` [N, S] of their source."""
    attention, memory = layout.layers[index].source, layout.source_memories[index].detach()
    return attend(attention.project(x)[:, 0], memory.flatten(0, 1), rows, attention.scale)
