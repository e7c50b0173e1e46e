"""The two irregular reads of tree decoding: compiled for the CPU, in plain torch elsewhere."""

from contextlib import nullcontext
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

GREEDY = -1.0  # as noise: take the likeliest token
_HALF_TYPES = (torch.float16, torch.bfloat16)
_ANY_SHAPE = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# Reordered sums vectorise. Infinities and NaN keep their meaning.
_compiled = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "arcp"})


def pick_tokens(scores: Tensor, nodes: Tensor, noise: Tensor) -> Tensor:
    """Picks a token [P] for each walk, by the inverse CDF of its node's `scores` [N, V]."""
    probabilities = scores.softmax(-1)
    if can_compile(scores):
        return torch.from_numpy(_pick(probabilities.numpy(), nodes.numpy(), noise.numpy()))
    return pick_with_torch(probabilities, nodes, noise)


def pick_with_torch(probabilities: Tensor, nodes: Tensor, noise: Tensor) -> Tensor:
    cumulative = probabilities.cumsum(-1)[nodes]  # [P, V]
    drawn = torch.searchsorted(cumulative, noise[:, None].contiguous(), right=True)[:, 0]
    drawn = drawn.clamp(max=probabilities.size(1) - 1)
    # Rounding can leave the draw past the total, or on a token that cannot occur.
    usable = (noise >= 0) & (noise < cumulative[:, -1]) & (probabilities[nodes, drawn] > 0)
    return drawn.where(usable, probabilities.argmax(-1)[nodes])


@_compiled
def _pick(probabilities: np.ndarray, nodes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    picked = np.full(len(nodes), -1)
    for walk in range(len(nodes)):
        row = probabilities[nodes[walk]]
        if noise[walk] >= 0:
            total = 0.0
            for token in range(len(row)):  # ends early, as dictionaries list common tokens first
                total += row[token]
                if total > noise[walk]:
                    picked[walk] = token
                    break
        if picked[walk] < 0:  # greedy, or rounding left the draw past the total
            picked[walk] = row.argmax()
    return picked


def can_compile(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32


def for_attention(values: Tensor) -> Tensor:
    """A CPU attends in float32: its kernels for narrower types are up to three times as slow."""
    return values.float() if values.is_cpu and values.dtype in _HALF_TYPES else values


def attend(
    queries: Tensor, memory: Tensor, slots: Tensor, scale: float, bias: Tensor | None = None
) -> Tensor:
    """Attention in which each query reads its own rows of one shared memory.

    Args:
        queries: [N, H, D].
        memory: [M, 2, H, D], keys and values, as `for_attention` gives them.
        slots: [N, *], the rows that each query reads, with -1 for none.
        bias: [H, *], added to the scaled scores.
    """
    if not can_compile(memory):
        return attend_with_torch(queries, memory, slots, scale, bias)
    arrays = memory.numpy(), slots.numpy()
    scores = torch.from_numpy(_match(queries.float().numpy(), *arrays, np.float32(scale)))
    if bias is not None:
        scores += bias.T[:, None]
    return torch.from_numpy(_mix(scores.softmax(0).numpy(), *arrays)).to(queries.dtype)


def attend_with_torch(
    queries: Tensor, memory: Tensor, slots: Tensor, scale: float, bias: Tensor | None = None
) -> Tensor:
    keys, values = memory[slots.clamp(min=0)].permute(2, 0, 3, 1, 4)  # each [N, H, *, D]
    mask = (slots >= 0)[:, None, None]
    if bias is not None:
        mask = bias[:, None].type_as(queries).where(mask, -torch.inf)
    return fused_attention(queries[:, :, None], keys, values, mask, scale)[:, :, 0]


def fused_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float
) -> Tensor:
    """Causal if there is no mask. Several heads of queries may share one of keys and values.

    Without cuDNN's kernel, which is built anew for each shape: ours change at every token.
    """
    kinds = {"is_causal": mask is None, "enable_gqa": keys.size(1) != queries.size(1)}
    dtype = queries.dtype
    queries, keys, values = map(for_attention, (queries, keys, values))
    if mask is not None:
        mask = for_attention(mask)
    with sdpa_kernel(_ANY_SHAPE) if queries.is_cuda else nullcontext():
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask, scale=scale, **kinds)
    return mixed.to(dtype)


@_compiled
def _match(queries: np.ndarray, memory: np.ndarray, slots: np.ndarray, scale: Any) -> np.ndarray:
    """Scores [*, N, H], so that their softmax runs over all nodes and heads at once."""
    count, heads, width = queries.shape
    scores = np.full((slots.shape[1], count, heads), -np.inf, np.float32)
    for node in range(count):  # a row of the memory at a time, which is how it lies there
        for i in range(slots.shape[1]):
            row = slots[node, i]
            for head in range(heads if row >= 0 else 0):
                score = np.float32(0)
                for d in range(width):
                    score += queries[node, head, d] * memory[row, 0, head, d]
                scores[i, node, head] = score * scale
    return scores


@_compiled
def _mix(weights: np.ndarray, memory: np.ndarray, slots: np.ndarray) -> np.ndarray:
    heads, width = memory.shape[2:]
    mixed = np.zeros((len(slots), heads, width), np.float32)
    for node in range(len(slots)):
        for i in range(slots.shape[1]):
            row = slots[node, i]
            for head in range(heads if row >= 0 else 0):
                weight = weights[i, node, head]
                for d in range(width):
                    mixed[node, head, d] += weight * memory[row, 1, head, d]
    return mixed
