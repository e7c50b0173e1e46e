"""Re-scores outputs, with gradients, and spends nothing on their padding.

Samples vary in length far more than a batch's references do, so half of a padded pass is wasted.
"""

from functools import partial

import torch
from torch import Tensor

from dorb_fairseq.decoding.grid import Grid
from dorb_fairseq.decoding.transformer.layout import Attention, Layout


def packed_scores(
    layout: Layout, inputs: Tensor, previous: Tensor, is_real: Tensor, wanted: Tensor
) -> Tensor:
    """Float32 scores [N, V] at the N `wanted` steps.

    Args:
        inputs: [P], the batch row of each output.
        previous: [P, T], the token that each step reads.
        is_real, wanted: [P, T]. Each output's real steps come first.
    """
    outputs, positions = is_real.nonzero().T
    by_output, by_input = Grid(outputs), Grid(inputs[outputs])
    steps = torch.arange(by_output.width, device=inputs.device)
    distances = steps[:, None] - steps
    mask = distances >= 0
    if layout.bias:
        bias = layout.bias(distances.clamp(min=0)).permute(2, 0, 1)  # [H, T, T]
        mask = bias.masked_fill(~mask, -torch.inf)[None].contiguous()

    def read_prefix(attention: Attention, x: Tensor) -> Tensor:
        parts = by_output.spread(attention.project(x))  # [P, T, 3, H, D]
        queries, memory = parts.split([1, 2], dim=2)
        return by_output.collect(attention.mix(queries.squeeze(2), memory, mask))

    x = layout.embed(previous[is_real], positions)
    for index, layer in enumerate(layout.layers):
        x = layer(
            x, partial(read_prefix, layer.prefix), partial(layout.read_source, by_input, index)
        )
    return layout.project(x[wanted[is_real]]).float()
