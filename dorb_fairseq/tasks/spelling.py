"""Spells rows of tokens as strings, a whole batch at a time."""

from collections.abc import Sequence

import numba
import numpy as np
from torch import Tensor

from dorb_fairseq.rewards.kernels.words import code_points


class Spelling:
    """Joins each row's pieces with `separator`, leaving out the empty ones."""

    def __init__(self, pieces: Sequence[str], separator: str = " ") -> None:
        pieces = [piece and separator + piece for piece in pieces]
        self._skipped = len(separator)  # before a row's first piece
        self._characters = code_points("".join(pieces))
        self._bounds = np.cumsum([0, *map(len, pieces)])

    def __call__(self, tokens: Tensor) -> list[str]:
        """[P, T] to P strings."""
        characters, bounds = _spell(tokens.cpu().long().numpy(), self._characters, self._bounds)
        text = str(characters, "utf-32-le", "surrogatepass")
        spans = zip((bounds[:-1] + self._skipped).tolist(), bounds[1:].tolist(), strict=True)
        return [text[start:end] for start, end in spans]


@numba.njit(cache=True, nogil=True)
def _spell(
    rows: np.ndarray, characters: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The characters of all rows end to end, and where each row starts [P + 1]."""
    size = 0
    for token in rows.flat:
        if not 0 <= token < len(bounds) - 1:
            raise IndexError("a token lies outside the dictionary")
        size += bounds[token + 1] - bounds[token]
    written = np.empty(size, dtype=np.int32)
    starts = np.zeros(len(rows) + 1, dtype=np.int64)
    end = 0
    for row in range(len(rows)):
        for token in rows[row]:
            for position in range(bounds[token], bounds[token + 1]):
                written[end] = characters[position]
                end += 1
        starts[row + 1] = end
    return written, starts
