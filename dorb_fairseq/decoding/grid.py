"""Lays rows out by the input that they belong to, so that one batched product serves them all."""

import torch
from torch import Tensor


class Grid:
    """Far cheaper than a copy of an input's matrix for each of its rows."""

    def __init__(self, owners: Tensor, size: int) -> None:
        """Row n belongs to `owners[n]`, one of `size`. An owner's rows keep their order."""
        ordered, order = owners.sort(stable=True)
        places = torch.arange(len(order), device=order.device) - torch.searchsorted(
            ordered, ordered
        )
        self.width = int(places.max()) + 1  # the most rows that an owner has
        self._size = size
        self._cells = torch.empty_like(order).scatter_(0, order, ordered * self.width + places)

    def spread(self, rows: Tensor) -> Tensor:
        """[N, ...] to [size, width, ...], with zeros where an owner has fewer."""
        cells = rows.new_zeros(self._size * self.width, *rows.shape[1:])
        return cells.index_copy_(0, self._cells, rows).unflatten(0, (self._size, self.width))

    def collect(self, cells: Tensor) -> Tensor:
        """The reverse of `spread`."""
        return cells.flatten(0, 1).index_select(0, self._cells)
