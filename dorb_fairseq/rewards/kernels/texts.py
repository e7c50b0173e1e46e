"""Outputs and their references as flat arrays of token ids, which the kernels take."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dorb_fairseq.example import Example

# From texts to the `tokens` and `starts` of a EncodedTexts.
Encoder = Callable[[Sequence[str]], tuple[np.ndarray, np.ndarray]]


class EncodedTexts(NamedTuple):
    """Texts 0 to N - 1 are the outputs; each distinct set of references follows once.

    The outputs that share a set of references form a group. R is the size of the largest set.
    """

    tokens: np.ndarray  # [T] int32; text i is tokens[starts[i] : starts[i + 1]]
    starts: np.ndarray  # [texts + 1]
    groups: np.ndarray  # [N] the group of each output
    references: np.ndarray  # [G + 1] group g's are texts references[g] to references[g + 1] - 1

    def output_lengths(self) -> np.ndarray:
        """[N]"""
        return np.diff(self.starts[: len(self.groups) + 1])

    def reference_lengths(self) -> np.ndarray:
        """[N, R]. A smaller set repeats its last reference, which changes no best or closest."""
        columns = np.arange(np.diff(self.references).max())
        texts = np.minimum(self.references[:-1, None] + columns, self.references[1:, None] - 1)
        return np.diff(self.starts)[texts][self.groups]


def group_by_references(
    hypotheses: Sequence[str], examples: Sequence[Example]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The texts of a `EncodedTexts`, with its `groups` and `references`."""
    sets: dict[tuple[str, ...], int] = {}
    keys = list(map(id, examples))  # Rollouts repeat one object many times.
    group_of = {
        key: sets.setdefault(tuple(example.references), len(sets))
        for key, example in dict(zip(keys, examples, strict=True)).items()
    }
    texts = [*hypotheses, *(reference for references in sets for reference in references)]
    groups = np.array([group_of[key] for key in keys])
    return texts, groups, np.cumsum([len(hypotheses), *map(len, sets)])


def encode_texts(
    hypotheses: Sequence[str], examples: Sequence[Example], encode: Encoder
) -> EncodedTexts:
    texts, groups, references = group_by_references(hypotheses, examples)
    return EncodedTexts(*encode(texts), groups, references)
