"""A running mean of a run's weights, in which much of each update's noise cancels.

It favours recent weights in proportion to the run's length so far, so it needs no horizon.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_POWER = 2  # the weights of update t count about as t to this power
_INTERVAL = 5  # updates between two samples, since a GPU waits while one is copied


class WeightAverage:
    """The mean is in float32 and on the CPU, wherever and whatever the model's weights are."""

    def __init__(self, weights: Mapping[str, Tensor], saved: Mapping[str, Any] | None) -> None:
        """`weights` are the model's own tensors, a tied one under each of its names.

        Given none, it takes no samples.
        """
        first: dict[int, str] = {}
        self._names = {name: first.setdefault(id(x), name) for name, x in weights.items()}
        self._weights = {name: weights[name] for name in first.values()}
        self._mean: dict[str, Tensor] = dict(saved["mean"]) if saved else {}
        self.samples: int = saved["samples"] if saved else 0
        self.update: int = saved["update"] if saved else 0  # of the latest sample

    def advance_to(self, update: int) -> None:
        """Told after each attempt at an update, so one that overflowed repeats a number."""
        if update % _INTERVAL or update == self.update or not self._weights:
            return
        self.samples, self.update = self.samples + 1, update
        share = (_POWER + 1) / (self.samples + _POWER)
        for name, weight in self._weights.items():
            sample = _copy(weight).float()
            if (mean := self._mean.get(name)) is None:
                self._mean[name] = sample
            else:  # not `lerp`, whose rounding may depend on the number of threads
                mean += sample.sub_(mean).mul_(share)

    @property
    def mean(self) -> dict[str, Tensor]:
        """Under every name of each weight."""
        return {name: self._mean[first] for name, first in self._names.items()}

    @contextmanager
    def in_model(self) -> Iterator[None]:
        """Meanwhile the raw weights wait on the CPU, so this takes no memory of a GPU's."""
        raw = {name: _copy(weight) for name, weight in self._weights.items()}
        try:
            self._write(self._mean)
            yield
        finally:
            self._write(raw)

    def state_dict(self) -> dict[str, Any]:
        return {"mean": dict(self._mean), "samples": self.samples, "update": self.update}

    @torch.no_grad()
    def _write(self, values: Mapping[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            weight.copy_(values[name].to(weight.dtype))


def _copy(weight: Tensor) -> Tensor:
    return weight.detach().to("cpu", copy=True)
