"""Steps a Transformer decoder without ever copying or reordering its KV cache.

The cache, `memories`, has one row for each node, which is written once. A node holds only the row
numbers of its ancestors.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from dorb_fairseq.decoding.grid import Grid
from dorb_fairseq.decoding.kernels import attend, can_compile
from dorb_fairseq.decoding.transformer.layout import Layout

_SHORT_SOURCE = 32  # tokens; the compiled kernel has less overhead than a batched product
_FIRST_ROWS = 2**15  # more are added on demand, since most outputs end far short of their limit


class CachingStepper:
    """Keeps the cache, and each node's input and ancestors."""

    def __init__(self, sources: Sequence[Tensor]) -> None:
        """The cache's rows are like those of each layer's keys and values [B, S, 2, H, D]."""
        self.memories = [x.detach()[0, :0] for x in sources]  # [rows, 2, H, D]
        self._batch = torch.arange(len(sources[0]), device=sources[0].device)
        self.restart()

    def restart(self, most_nodes: int = 0) -> None:
        self._inputs = self._batch  # [N]
        self._ancestors = self._batch.new_empty(len(self._batch), 0)  # [N, steps so far]
        self._used, self._most_nodes = 0, most_nodes
        if not most_nodes:
            self.memories = [memory[:0].clone() for memory in self.memories]
        self._reserve(min(most_nodes, _FIRST_ROWS))

    def _grow(self, parents: Tensor | None, count: int) -> None:
        """Makes `count` new nodes the current ones, each with a row of its own."""
        if parents is not None:
            self._inputs = self._inputs.take(parents)
            self._ancestors = self._ancestors.index_select(0, parents)
        first, end = self._used, self._used + count
        if end > self.memories[0].size(0):
            # Beam search does not say how far it will go.
            self._reserve(min(2 * end, self._most_nodes) if self._most_nodes else 2 * end)
        self._used = end
        own_rows = torch.arange(first, end, device=self._batch.device)[:, None]
        self._ancestors = torch.cat([self._ancestors, own_rows], dim=1)

    def _write(self, index: int, own: Tensor) -> Tensor:
        """Layer `index`'s cache, with the current nodes' keys and values [N, 2, H, D] in it."""
        self.memories[index][self._used - own.size(0) : self._used] = own
        return self.memories[index]

    def _reserve(self, rows: int) -> None:
        for index, memory in enumerate(self.memories):
            if rows > len(memory):
                self.memories[index] = memory.new_empty(rows, *memory.shape[1:])
                self.memories[index][: self._used] = memory[: self._used]


class TransformerStepper(CachingStepper):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.source_memories)
        self._layout, padding = layout, layout.padding
        rows = torch.arange(padding.numel(), device=padding.device).view(padding.shape)
        self._source_rows = rows.masked_fill(padding, -1)  # [B, S]
        self._has_grid = padding.size(1) > _SHORT_SOURCE or not can_compile(self.memories[0])

    def extend(self, parents: Tensor | None, tokens: Tensor) -> Tensor:
        layout = self._layout
        self._grow(parents, tokens.size(0))
        if parents is not None and self._has_grid:
            self._read_source = partial(layout.read_source, Grid(self._inputs))
        elif parents is not None:
            rows = self._source_rows.index_select(0, self._inputs)
            self._read_source = partial(_read_rows, layout, rows)
        distances = torch.arange(self._ancestors.size(1) - 1, -1, -1, device=tokens.device)
        bias = layout.bias(distances).T.contiguous() if layout.bias else None  # [H, steps]

        x = layout.embed(tokens, distances[:1])  # [N, C]
        for index, layer in enumerate(layout.layers):
            x = layer(x, partial(self._read_prefix, index, bias), partial(self._read_source, index))
        return layout.project(x).float()

    def _read_prefix(self, index: int, bias: Tensor | None, x: Tensor) -> Tensor:
        attention = self._layout.layers[index].prefix
        parts = attention.project(x)
        memory = self._write(index, parts[:, 1:])
        return attend(parts[:, 0].contiguous(), memory, self._ancestors, attention.scale, bias)


def _read_rows(layout: Layout, rows: Tensor, index: int, x: Tensor) -> Tensor:
    """As `Layout.read_source`, for nodes that each list the `rows` [N, S] of their source."""
    attention, memory = layout.layers[index].source, layout.source_memories[index].detach()
    return attend(attention.project(x)[:, 0], memory.flatten(0, 1), rows, attention.scale)
