"""Counts the n-grams that outputs share with their references."""

import numba
import numpy as np

from dorb_fairseq.rewards.kernels.texts import EncodedTexts


def count_ngrams(lengths: np.ndarray, order: int) -> np.ndarray:
    """How many 1-grams to `order`-grams texts of these lengths hold: [...] to [..., order]."""
    return np.maximum(lengths[..., None] - np.arange(order), 0)


def count_matches(encoded: EncodedTexts, order: int, *, pooled: bool = False) -> np.ndarray:
    """Shared n-grams [N, R, order], none counted more often than the reference holds it.

    Columns past an output's last reference are 0. With `pooled` there is one column, in which an
    n-gram may count as often as any one reference holds it.
    """
    width = 1 if pooled else np.diff(encoded.references).max()
    matches = np.zeros((len(encoded.groups), width, order), dtype=np.int64)
    _match(encoded, np.argsort(encoded.groups), pooled, matches)
    return matches


@numba.njit(cache=True, nogil=True)
def _match(
    encoded: EncodedTexts, outputs_by_group: np.ndarray, pooled: bool, matches: np.ndarray
) -> None:
    tokens, starts, groups, references = encoded
    order = matches.shape[2]
    group = -1
    for output in outputs_by_group:
        if groups[output] != group:
            group = groups[output]
            bounds = starts[references[group] : references[group + 1] + 1]
            keys, limits = _build_trie(tokens, bounds, order, pooled)
            seen = np.zeros(len(keys), dtype=np.int32)
            seen_by = np.full(len(keys), -1)
        end = starts[output + 1]
        for position in range(starts[output], end):
            node = -1
            for n in range(min(order, end - position)):
                node = _find_slot(keys, _key(node, tokens[position + n]))
                if keys[node] < 0:
                    break
                seen[node] = seen[node] + 1 if seen_by[node] == output else 1
                seen_by[node] = output
                for column in range(limits.shape[1]):
                    matches[output, column, n] += seen[node] <= limits[node, column]


@numba.njit(cache=True, nogil=True)
def _build_trie(
    tokens: np.ndarray, bounds: np.ndarray, order: int, pooled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One group's reference n-grams as a trie in a hash table, where a node is its slot.

    Returns each slot's key, -1 if free, and how often its n-gram may match [slots, columns].
    """
    slots = 2
    while slots < 2 * order * (bounds[-1] - bounds[0]):
        slots *= 2
    keys = np.full(slots, -1)
    limits = np.zeros((slots, 1 if pooled else len(bounds) - 1), dtype=np.int32)
    seen = np.zeros(slots, dtype=np.int32)
    for reference in range(len(bounds) - 1):
        column = 0 if pooled else reference
        end = bounds[reference + 1]
        seen[:] = 0
        for position in range(bounds[reference], end):
            node = -1
            for n in range(min(order, end - position)):
                key = _key(node, tokens[position + n])
                node = _find_slot(keys, key)
                keys[node] = key
                seen[node] += 1
                limits[node, column] = max(limits[node, column], seen[node])
    return keys, limits


@numba.njit(cache=True, nogil=True)
def _key(parent: int, token: int) -> int:
    return (parent + 1) << 32 | token


@numba.njit(cache=True, nogil=True, inline="always")
def _find_slot(keys: np.ndarray, key: int) -> int:
    """The slot that holds `key`, or else the free one where it belongs."""
    mask = len(keys) - 1
    slot = (key * 0x5851F42D4C957F2D >> 36) & mask
    while keys[slot] != key and keys[slot] >= 0:
        slot = (slot + 1) & mask
    return slot
