"""An encoded batch, which any number of outputs can read without its being repeated."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor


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
        # Laying the vectors out by input is far cheaper than copying a matrix for each.
        places, most = self._places
        grid = vectors.new_zeros(len(matrices), most, vectors.size(1))
        grid[self.rows, places] = vectors
        return torch.bmm(grid, matrices)[self.rows, places]

    @cached_property
    def _places(self) -> tuple[Tensor, int]:
        """Each output's number [N] among those of its input, and the most that an input has."""
        assert self.rows is not None
        rows, order = self.rows.sort()
        numbers = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        return torch.empty_like(numbers).scatter_(0, order, numbers), int(numbers.max()) + 1
