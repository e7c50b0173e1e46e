"""In how many inputs' references each n-gram occurs, for CIDEr-D's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np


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
