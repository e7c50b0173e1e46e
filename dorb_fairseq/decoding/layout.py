"""A Transformer decoder as plain parts, so that one piece of code runs fairseq's, T5's and BART's.

The parts are the model's own modules, and apply no dropout. D is a head's width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dorb_fairseq.decoding.grid import Grid

Transform = Callable[[Tensor], Tensor]


class Attention(NamedTuple):
    query: Transform
    key: Transform
    value: Transform
    out: Transform
    heads: int
    scale: float

    def queries(self, x: Tensor) -> Tensor:
        """[..., C] to [..., H, D]."""
        return self.query(x).unflatten(-1, (self.heads, -1))

    def keys_and_values(self, x: Tensor) -> Tensor:
        """[..., C] to [..., 2, H, D]."""
        return torch.stack([self.key(x), self.value(x)], dim=-2).unflatten(-1, (self.heads, -1))

    def mix(self, queries: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        """Fused attention of `queries` [B, T, H, D] over `memory` [B, S, 2, H, D]."""
        keys, values = memory.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(
            queries.transpose(1, 2), keys, values, mask, scale=self.scale
        )
        return mixed.transpose(1, 2)


class Layer(NamedTuple):
    prefix: Attention
    source: Attention
    feed_forward: Transform
    norms: Sequence[Transform]  # one for each of those three
    is_pre_norm: bool

    def __call__(self, x: Tensor, read_prefix: Transform, read_source: Transform) -> Tensor:
        """The two readers turn [N, C] into what each head found, [N, H, D]."""
        blocks = (
            lambda x: self.prefix.out(read_prefix(x).flatten(1)),
            lambda x: self.source.out(read_source(x).flatten(1)),
            self.feed_forward,
        )
        for block, norm in zip(blocks, self.norms, strict=True):
            x = x + block(norm(x)) if self.is_pre_norm else norm(x + block(x))
        return x


@dataclass
class Layout:
    """A decoder over one encoded batch."""

    source: Tensor  # [B, S, C]
    padding: Tensor  # [B, S]
    embed: Callable[
        [Tensor, Tensor], Tensor
    ]  # tokens [N] and their positions [N] or [1], to [N, C]
    layers: Sequence[Layer]
    project: Transform  # [N, C] to scores [N, V]
    bias: Transform | None = None  # how far back a key lies [...], to attention scores [..., H]

    @cached_property
    def source_memories(self) -> list[Tensor]:
        """Each layer's keys and values [B, S, 2, H, D], which all outputs of an input share."""
        return [layer.source.keys_and_values(self.source) for layer in self.layers]

    def read_source(self, grid: Grid, index: int, x: Tensor) -> Tensor:
        """Layer `index`'s attention for the N rows of a `grid` over the inputs."""
        attention, mask = self.layers[index].source, ~self.padding[:, None, None]
        queries = grid.spread(attention.queries(x))
        return grid.collect(attention.mix(queries, self.source_memories[index], mask))


def standard_layer(layer: Any, is_pre_norm: bool) -> Layer:
    """BART and Marian in transformers have kept the names that fairseq gave a layer's parts."""

    def attention(x: Any) -> Attention:
        return Attention(x.q_proj, x.k_proj, x.v_proj, x.out_proj, x.num_heads, x.head_dim**-0.5)

    return Layer(
        attention(layer.self_attn),
        attention(layer.encoder_attn),
        lambda x: layer.fc2(layer.activation_fn(layer.fc1(x))),
        (layer.self_attn_layer_norm, layer.encoder_attn_layer_norm, layer.final_layer_norm),
        is_pre_norm,
    )
