"""Where an official script departs from a metric's usual definition. Texts come tokenised."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dorb_fairseq.example import Example
from dorb_fairseq.rewards.base import MeanReward, ratio
from dorb_fairseq.rewards.bleu import Bleu
from dorb_fairseq.rewards.kernels.lcs import lcs_lengths
from dorb_fairseq.rewards.kernels.texts import encode_texts
from dorb_fairseq.rewards.tokenizers.base import Tokenizer


class MultiBleu(Bleu):
    """Moses' multi-bleu.perl on a fixed number of files, whose blank lines have length 0."""

    def __init__(self, order: int, files: int) -> None:
        super().__init__("en", order, tokenize="none")
        self._files = files
        self.settings = f"variant:multi-bleu|order:{order}|smooth:none"

    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        padded = [
            replace(e, references=[*e.references, *[""] * (self._files - len(e.references))])
            for e in examples
        ]
        return super()._measure(hypotheses, padded)

    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        matches, _ = np.hsplit(statistics[:, 2:], 2)
        return super()._corpus_scores(statistics) * matches.all(axis=1)


class CocoBleu(Bleu):
    """coco-caption's BLEU, whose guards against dividing by 0 show in a very small corpus."""

    def __init__(self, order: int) -> None:
        super().__init__("en", order, tokenize="none")
        self.settings = f"variant:coco|order:{order}|smooth:none"

    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        matches, ngrams = np.hsplit(statistics[:, 2:], 2)
        log_precision = np.log((matches + 1e-15) / (ngrams + 1e-9)).mean(axis=1)
        log_brevity = np.minimum(1 - (statistics[:, 1] + 1e-9) / (statistics[:, 0] + 1e-15), 0)
        return np.exp(log_precision + log_brevity)


class CocoRougeL(MeanReward):
    """coco-caption's ROUGE-L: the best precision and the best recall, each of any reference."""

    _BETA = 1.2
    settings = f"variant:coco|beta:{_BETA}"

    def __init__(self) -> None:
        # Unlike its BLEU, it leaves whole a token with a no-break space.
        self._tokenizer = Tokenizer(lambda text: text.split(" "), needs_whole=lambda t: "\xa0" in t)

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        encoded = encode_texts(hypotheses, examples, self._tokenizer)
        common = lcs_lengths(encoded)
        precision = ratio(common.max(axis=1), encoded.output_lengths())
        recall = ratio(common, encoded.reference_lengths()).max(axis=1)
        return ratio((1 + self._BETA**2) * precision * recall, recall + self._BETA**2 * precision)
