"""A model's linear layers, arranged for the small steps of decoding."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dorb_fairseq.decoding.kernels import can_compile

_FEW_ROWS = 128  # up to which a CPU multiplies faster by a transposed copy: twice, at 24


class Linear:
    """Layers that read the same input, as one product. Valid until their weights change."""

    def __init__(self, *layers: Any) -> None:
        self._layers = layers
        self._is_plain = all(type(layer) is nn.Linear for layer in layers)  # LoRA's are not
        if self._is_plain:
            self._weight = _join([layer.weight for layer in layers], 0)
            self._bias = None if layers[0].bias is None else _join([x.bias for x in layers], 0)

    def __call__(self, x: Tensor) -> Tensor:
        if not self._is_plain or self._layers[0]._forward_hooks:  # someone is recording it
            return _join([layer(x) for layer in self._layers], -1)
        if torch.is_grad_enabled() or x.dim() > 2 or x.size(0) > _FEW_ROWS or not can_compile(x):
            return F.linear(x, self._weight, self._bias)
        return x @ self._transposed if self._bias is None else self._bias.addmm(x, self._transposed)

    @cached_property
    def _transposed(self) -> Tensor:
        return self._weight.T.contiguous()


def _join(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
