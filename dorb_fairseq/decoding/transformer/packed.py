"""Re-scores outputs, with gradients, and spends nothing on padding or on a repeated prefix.

Samples vary in length far more than a batch's references do, so half of a padded pass is wasted.
Cooled samples of one input also share half of their prefixes.
"""

from functools import partial

import torch
from torch import Tensor

from dorb_fairseq.decoding.grid import Grid
from dorb_fairseq.decoding.transformer.layout import Attention, Layout
from dorb_fairseq.decoding.tree import PrefixTree


def packed_scores(
    layout: Layout, inputs: Tensor, previous: Tensor, tree: PrefixTree, wanted: Tensor
) -> Tensor:
    """Scores [*, V] at the `wanted` nodes.

    Args:
        inputs: [U], the batch row of each of the tree's distinct outputs.
        previous, wanted: [U, T]. The first holds the token that each step reads.
    """
    outputs, positions = tree.is_node.nonzero().T
    paths, by_input = tree.nodes[tree.firsts], Grid(inputs[outputs])
    cells = outputs * paths.size(1) + positions  # of the nodes, in a flattened [U, T]
    steps = torch.arange(paths.size(1), device=inputs.device)
    distances = steps[:, None] - steps
    mask = distances >= 0
    if layout.bias:
        bias = layout.bias(distances.clamp(min=0)).permute(2, 0, 1)  # [H, T, T]
        mask = bias.masked_fill(~mask, -torch.inf)[None].contiguous()

    def read_prefix(attention: Attention, x: Tensor) -> Tensor:
        # Only attention needs whole outputs, and it is a small part of the work.
        parts = attention.project(x).index_select(0, paths.flatten()).unflatten(0, paths.shape)
        queries, memory = parts.split([1, 2], dim=2)  # of [U, T, 3, H, D]
        return attention.mix(queries.squeeze(2), memory, mask).flatten(0, 1).index_select(0, cells)

    x = layout.embed(previous[tree.is_node], positions)
    for index, layer in enumerate(layout.layers):
        x = layer(
            x, partial(read_prefix, layer.prefix), partial(layout.read_source, by_input, index)
        )
    return layout.project(x[wanted[tree.is_node]])
