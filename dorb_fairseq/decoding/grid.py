"""Lays rows out by the input that they belong to, so that one batched product serves them all."""

import torch
from torch import Tensor


class Grid:
    """Far cheaper than a copy of an input's matrix for each of its rows."""

    def __init__(self, owners: Tensor) -> None:
        """Row n belongs to `owners[n]`. An owner's rows keep their order."""
        ordered, order = owners.sort(stable=True)
        places = torch.arange(len(order), device=order.device) - torch.searchsorted(
            ordered, ordered
        )
        first, last, last_place = torch.stack([ordered[0], ordered[-1], places.max()]).tolist()
        self.owners = slice(first, last + 1)  # a chunk of rollouts has only a few of a batch's
        self.width = last_place + 1  # the most rows that an owner has
        self._size = last + 1 - first
        cells = (ordered - first) * self.width + places
        self._cells = torch.empty_like(order).scatter_(0, order, cells)

    def spread(self, rows: Tensor) -> Tensor:
        """[N, ...] to [owners, width, ...], with zeros where an owner has fewer."""
        cells = rows.new_zeros(self._size * self.width, *rows.shape[1:])
        return cells.index_copy_(0, self._cells, rows).unflatten(0, (self._size, self.width))

    def collect(self, cells: Tensor) -> Tensor:
        """The reverse of `spread`."""
        return cells.flatten(0, 1).index_select(0, self._cells)
