"""chrF (Popović, 2015), as sacreBLEU computes it."""

from collections.abc import Sequence

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.base import Reward, ratio
from dorb_fairseq.rewards.kernels.ngrams import count_matches, count_ngrams, count_pairwise_matches
from dorb_fairseq.rewards.kernels.texts import encode_texts
from dorb_fairseq.rewards.kernels.words import code_points

_ORDER = 6


class Chrf(Reward):
    """Statistics, by n: the output's n-grams, the best reference's, and their matches."""

    num_statistics = 3 * _ORDER

    def __init__(self, lang: str, *, beta: float = 2, lowercase: bool = False) -> None:
        if not 0 < beta < np.inf:
            raise DorbError(f"beta must be a positive number, not {beta}")
        self._recall_weight = beta**2
        self._lowercase = lowercase
        self.settings = f"beta:{beta:g}|case:{'lc' if lowercase else 'mixed'}|nc:{_ORDER}|nw:0"

    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        encoded = encode_texts(hypotheses, examples, self._encode_characters)
        wanted = count_ngrams(encoded.reference_lengths(), _ORDER)  # [N, R, order]
        # An order that the reference is too short for does not count against the output.
        written = count_ngrams(encoded.output_lengths(), _ORDER)[:, None] * (wanted > 0)
        statistics = np.concatenate([written, wanted, count_matches(encoded, _ORDER)], axis=2)
        if statistics.shape[1] == 1:
            return statistics[:, 0]
        # Compared as percentages, so that rounding breaks ties as it does in sacreBLEU.
        best = (100 * self._corpus_scores(statistics)).argmax(axis=1)
        return statistics[np.arange(len(best)), best]

    def _measure_pairs(self, texts: Sequence[str]) -> np.ndarray:
        characters, starts = self._encode_characters(texts)
        ngrams = count_ngrams(np.diff(starts), _ORDER)  # [N, order]
        written, wanted = np.broadcast_arrays(ngrams[:, None], ngrams[None])
        matches = count_pairwise_matches(characters, starts, _ORDER)
        return np.concatenate([written * (wanted > 0), wanted, matches], axis=2, dtype=np.float64)

    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        written, wanted, matches = np.split(statistics, 3, axis=-1)
        orders = np.count_nonzero(written * wanted, axis=-1)
        precision = ratio(ratio(matches, written).sum(axis=-1), orders)
        recall = ratio(ratio(matches, wanted).sum(axis=-1), orders)
        weight = self._recall_weight
        return ratio((1 + weight) * precision * recall, weight * precision + recall)

    def _encode_characters(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        cased = map(str.lower, texts) if self._lowercase else texts
        unspaced = ["".join(text.split()) for text in cased]
        return code_points("".join(unspaced)), np.cumsum([0, *map(len, unspaced)])
