"""Counts the n-grams that outputs share with their references."""

import numba
import numpy as np

from dorb_fairseq.rewards.kernels.texts import EncodedTexts

_NO_TOKEN = 2**31  # tokens are int32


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
def count_pairwise_matches(tokens: np.ndarray, starts: np.ndarray, order: int) -> np.ndarray:
    """The n-grams [N, N, order] that each two of N texts share.

    A text is a set of bits, one for "has this n-gram at least k times". Two texts then share as
    many n-grams as bits.
    """
    count = len(starts) - 1
    bit_at, sizes = _number_occurrences(tokens, starts, order)
    matches = np.zeros((count, count, order), dtype=np.int64)
    for n in range(order):
        bits = np.zeros((count, sizes[n] // 64 + 1), dtype=np.uint64)
        for text in range(count):
            for bit in bit_at[n, starts[text] : max(starts[text + 1] - n, starts[text])]:
                bits[text, bit // 64] |= np.uint64(1) << np.uint64(bit % 64)
        for one in range(count):
            for other in range(one + 1):
                shared = 0
                for word in range(bits.shape[1]):
                    shared += _count_bits(bits[one, word] & bits[other, word])
                matches[one, other, n] = matches[other, one, n] = shared
    return matches


@numba.njit(cache=True, nogil=True)
def _number_occurrences(
    tokens: np.ndarray, starts: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray]:
    """A number [order, T] for the n-gram at each position, and how many there are [order].

    Two get the same one if they are equal, and each is the k-th of its kind in its own text.
    """
    keys = np.full(_table_size(2 * order * len(tokens)), -1)
    seen = np.zeros(len(keys), dtype=np.int32)
    # For an n-gram's slot, the last text that had it. For an occurrence's, its number.
    values = np.full(len(keys), -1, dtype=np.int32)
    numbers, sizes = np.empty((order, len(tokens)), dtype=np.int32), np.zeros(order, dtype=np.int32)
    for text in range(len(starts) - 1):
        for position in range(starts[text], starts[text + 1]):
            node = -1
            for n in range(min(order, starts[text + 1] - position)):
                node = _insert(keys, _key(node, tokens[position + n]))
                seen[node] = seen[node] + 1 if values[node] == text else 1
                values[node] = text
                occurrence = _insert(keys, _key(node, _NO_TOKEN + seen[node]))
                if values[occurrence] < 0:
                    values[occurrence] = sizes[n]
                    sizes[n] += 1
                numbers[n, position] = values[occurrence]
    return numbers, sizes


@numba.njit(cache=True, nogil=True, inline="always")
def _count_bits(word: np.uint64) -> int:
    """The compiler knows this loop, and makes one instruction of it."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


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
    slots = _table_size(order * (bounds[-1] - bounds[0]))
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
                node = _insert(keys, _key(node, tokens[position + n]))
                seen[node] += 1
                limits[node, column] = max(limits[node, column], seen[node])
    return keys, limits


@numba.njit(cache=True, nogil=True)
def _table_size(entries: int) -> int:
    slots = 2
    while slots < 2 * entries:
        slots *= 2
    return slots


@numba.njit(cache=True, nogil=True, inline="always")
def _insert(keys: np.ndarray, key: int) -> int:
    slot = _find_slot(keys, key)
    keys[slot] = key
    return slot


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
