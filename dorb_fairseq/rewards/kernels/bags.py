"""Texts as sorted bags of n-grams, for CIDEr-D.

An n-gram is a 64-bit key, which holds across calls: a hash, with n - 1 in its lowest two bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numba
import numpy as np

ORDER = 4
_FEW_KEYS = 256


class Bags(NamedTuple):
    keys: np.ndarray  # bag i is keys[bounds[i] : bounds[i + 1]], sorted and distinct
    counts: np.ndarray
    bounds: np.ndarray


@numba.njit(cache=True, nogil=True)
def count_bags(codes: np.ndarray, starts: np.ndarray, firsts: np.ndarray) -> Bags:
    """Text j is codes[starts[j] : starts[j + 1]], and bag i takes texts from firsts[i] on."""
    keys = np.empty(ORDER * len(codes), dtype=np.int64)
    counts = np.zeros(len(keys), dtype=np.int32)
    bounds = np.zeros(len(firsts), dtype=np.int64)
    for bag in range(len(firsts) - 1):
        end = bounds[bag]
        for text in range(firsts[bag], firsts[bag + 1]):
            for position in range(starts[text], starts[text + 1]):
                digest = 0
                for n in range(min(ORDER, starts[text + 1] - position)):
                    digest = (digest ^ digest >> 29) * 0x5851F42D4C957F2D + codes[position + n]
                    keys[end] = digest & -ORDER | n
                    end += 1
        last = bounds[bag] - 1
        for key in _sorted(keys[bounds[bag] : end]):
            last += last < bounds[bag] or key != keys[last]
            keys[last] = key
            counts[last] += 1
        bounds[bag + 1] = last + 1
    return Bags(keys[: bounds[-1]], counts[: bounds[-1]], bounds)


@numba.njit(cache=True, nogil=True)
def _sorted(keys: np.ndarray) -> np.ndarray:
    """For a sentence's few keys, counting the smaller ones beats quicksort: it has no branches."""
    if len(keys) > _FEW_KEYS:
        return np.sort(keys)
    result = np.empty_like(keys)
    repeats = np.zeros(len(keys), dtype=np.int32)
    for key in keys:
        smaller = 0
        for index in range(len(keys)):
            smaller += keys[index] < key
        result[smaller + repeats[smaller]] = key
        repeats[smaller] += 1
    return result


@numba.njit(cache=True, nogil=True)
def clipped_cosines(
    keys: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    outputs: np.ndarray,
    references: np.ndarray,
) -> np.ndarray:
    """For pairs of bags, the cosines summed over n, no weight counting above the reference's."""
    squares = np.zeros((len(bounds) - 1, ORDER))
    for bag in range(len(squares)):
        for i in range(bounds[bag], bounds[bag + 1]):
            squares[bag, keys[i] % ORDER] += weights[i] ** 2
    cosines = np.zeros(len(outputs))
    for pair, output in enumerate(outputs):
        reference = references[pair]
        j, end = bounds[reference], bounds[reference + 1]
        for i in range(bounds[output], bounds[output + 1]):
            while j < end and keys[j] < keys[i]:
                j += 1
            if j < end and keys[j] == keys[i] and weights[j] > 0:
                n = keys[i] % ORDER
                norms = np.sqrt(squares[output, n] * squares[reference, n])
                cosines[pair] += min(weights[i], weights[j]) * weights[j] / norms
    return cosines


@dataclass
class Frequencies:
    """It holds references' n-grams only, so scoring outputs never makes it grow."""

    keys: np.ndarray  # sorted n-grams
    counts: np.ndarray  # the inputs whose references hold each
    inputs: int

    @classmethod
    def merge(cls, parts: Sequence["Frequencies"]) -> "Frequencies":
        keys, slots = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
        counts = np.bincount(slots, np.concatenate([part.counts for part in parts]))
        return cls(keys, counts.astype(np.int32), sum(part.inputs for part in parts))

    def without_singles(self) -> "Frequencies":
        """An unseen n-gram weighs as much as one seen once, so those need no room."""
        return Frequencies(self.keys[self.counts > 1], self.counts[self.counts > 1], self.inputs)

    def idf(self, keys: np.ndarray) -> np.ndarray:
        return np.log(self.inputs / _look_up(keys, self.keys, self.counts, *self._buckets))

    @cached_property
    def _buckets(self) -> tuple[np.ndarray, int]:
        """Keys are hashes, so their top bits lead to within a key or two of the right one.

        Returns where the keys with each value of these bits start, and how many bits they are.
        """
        bits = max(len(self.keys).bit_length() - 1, 1)
        lowest = np.arange(-(2 ** (bits - 1)), 2 ** (bits - 1)) << (64 - bits)
        return np.append(np.searchsorted(self.keys, lowest), len(self.keys)), bits


@numba.njit(cache=True, nogil=True)
def _look_up(
    wanted: np.ndarray, keys: np.ndarray, counts: np.ndarray, buckets: np.ndarray, bits: int
) -> np.ndarray:
    found = np.ones(len(wanted))
    for index, key in enumerate(wanted):
        bucket = (key >> (64 - bits)) + (1 << (bits - 1))
        for slot in range(buckets[bucket], buckets[bucket + 1]):
            if keys[slot] == key:
                found[index] = counts[slot]
    return found
