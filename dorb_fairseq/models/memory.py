"""An encoded batch, which any number of outputs can read without its being repeated."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dorb_fairseq.decoding.grid import Grid


@dataclass(frozen=True)
class Memory:
    states: Tensor  # [B, S, C]
    padding: Tensor  # [B, S], true where there is no state
    summary: Tensor  # [B, *], from which a decoder starts
    tokens: Tensor | None = None  # [B, S], what copying each position writes
    keys: Tensor | None = None  # [B, S, *], the decoder's attention fills these in
    rows: Tensor | None = None  # [N], the input of each output; None while there is one for each

    def reordered(self, order: Tensor) -> "Memory":
        return replace(self, rows=order if self.rows is None else self.rows[order])

    def for_outputs(self, values: Tensor) -> Tensor:
        """[B, ...] to [N, ...]."""
        return values if self.rows is None else values[self.rows]

    def multiply(self, vectors: Tensor, matrices: Tensor) -> Tensor:
        """Each output's vector [N, X] times its input's matrix [B, X, Y], as [N, Y]."""
        if self.rows is None:
            return torch.bmm(vectors[:, None], matrices)[:, 0]
        grid = self._grid
        return grid.collect(torch.bmm(grid.spread(vectors), matrices[grid.owners]))

    @cached_property
    def _grid(self) -> Grid:
        assert self.rows is not None
        return Grid(self.rows)
