"""A Transformer decoder as plain parts, so that one piece of code runs fairseq's, T5's and BART's.

The parts are the model's own modules, and apply no dropout. D is a head's width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dorb_fairseq.decoding.grid import Grid
from dorb_fairseq.decoding.kernels import can_compile, for_attention, fused_attention
from dorb_fairseq.products import is_onednn_faster

Transform = Callable[[Tensor], Tensor]

_FEW_ROWS = 128  # up to this many, MKL is faster with a transposed weight: 2x at 24 rows


class Linear:
    """Layers that read the same input, as one product. Valid until their weights change."""

    def __init__(self, *layers: Any) -> None:
        self._layers = layers
        self._is_plain = all(type(layer) is nn.Linear for layer in layers)  # LoRA's are not
        if self._is_plain:
            self._weight = _join([layer.weight for layer in layers], 0)
            self._bias = None if layers[0].bias is None else _join([x.bias for x in layers], 0)

    def __call__(self, x: Tensor) -> Tensor:
        if not self._is_plain or self._layers[0]._forward_hooks:  # a hook must see the call
            return _join([layer(x) for layer in self._layers], -1)
        is_few = x.dim() == 2 and x.size(0) <= _FEW_ROWS and not torch.is_grad_enabled()
        if not (is_few and can_compile(x)) or is_onednn_faster():
            return F.linear(x, self._weight, self._bias)
        return x @ self._transposed if self._bias is None else self._bias.addmm(x, self._transposed)

    @cached_property
    def _transposed(self) -> Tensor:
        return self._weight.T.contiguous()


def _join(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


class Attention:
    def __init__(self, projections: Sequence[Any], heads: int, scale: float, of_self: bool) -> None:
        """`projections` make the queries, keys, values and output."""
        *inputs, out = projections
        self._own = Linear(*inputs) if of_self else Linear(inputs[0])
        self._other, self.out = inputs[1:], Linear(out)
        self._parts, self._heads, self.scale = 3 if of_self else 1, heads, scale

    def project(self, x: Tensor) -> Tensor:
        """[N, C] to queries [N, 1, H, D], or in self-attention to those, keys and values."""
        return self._own(x).view(x.size(0), self._parts, self._heads, -1)

    def remember(self, source: Tensor) -> Tensor:
        """[B, S, C] to keys and values [B, S, 2, H, D]."""
        return for_attention(Linear(*self._other)(source)).unflatten(-1, (2, self._heads, -1))

    def mix(self, queries: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        """Fused attention of `queries` [B, T, H, D] over `memory` [B, S, 2, H, D]."""
        keys, values = memory.permute(2, 0, 3, 1, 4)
        mixed = fused_attention(queries.transpose(1, 2), keys, values, mask, self.scale)
        return mixed.transpose(1, 2)


class Layer(NamedTuple):
    prefix: Attention
    source: Attention
    feed_forward: Transform
    norms: Sequence[Transform]  # one for each of those three
    is_pre_norm: bool

    def __call__(self, x: Tensor, read_prefix: Transform, read_source: Transform) -> Tensor:
        """The two readers turn [N, C] into what each head found, [N, H, D]."""
        first, second, third = self.norms
        if self.is_pre_norm:
            x = x + self.prefix.out(read_prefix(first(x)).flatten(1))
            x = x + self.source.out(read_source(second(x)).flatten(1))
            return x + self.feed_forward(third(x))
        x = first(x + self.prefix.out(read_prefix(x).flatten(1)))
        x = second(x + self.source.out(read_source(x).flatten(1)))
        return third(x + self.feed_forward(x))


@dataclass
class Layout:
    """A decoder over one encoded batch."""

    source: Tensor  # [B, S, C]
    padding: Tensor  # [B, S]
    embed: Callable[[Tensor, Tensor], Tensor]  # tokens [N] at positions [N] or [1], to [N, C]
    layers: Sequence[Layer]
    project: Transform  # [N, C] to scores [N, V]
    bias: Transform | None = None  # how far back a key lies [...], to attention scores [..., H]

    @cached_property
    def source_memories(self) -> list[Tensor]:
        """Each layer's keys and values [B, S, 2, H, D], which all outputs of an input share."""
        return [layer.source.remember(self.source) for layer in self.layers]

    def read_source(self, grid: Grid, index: int, x: Tensor) -> Tensor:
        """Layer `index`'s attention for the N rows of a `grid` over the inputs."""
        attention, mask = self.layers[index].source, ~self.padding[grid.owners, None, None]
        queries = grid.spread(attention.project(x)[:, 0])
        return grid.collect(attention.mix(queries, self.source_memories[index][grid.owners], mask))


def standard_layer(layer: Any, is_pre_norm: bool) -> Layer:
    """BART and Marian in transformers have kept the names that fairseq gave a layer's parts."""

    def attention(x: Any, of_self: bool) -> Attention:
        projections = (x.q_proj, x.k_proj, x.v_proj, x.out_proj)
        return Attention(projections, x.num_heads, x.head_dim**-0.5, of_self)

    widen, activate, narrow = Linear(layer.fc1), layer.activation_fn, Linear(layer.fc2)
    norms = (layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm)
    return Layer(
        attention(layer.self_attn, of_self=True),
        attention(layer.encoder_attn, of_self=False),
        lambda x: narrow(activate(widen(x))),
        [norm.forward for norm in norms],
        is_pre_norm,
    )
