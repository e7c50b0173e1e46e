"""The entailment score of Pasunuru and Bansal (2018)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dorb_fairseq.example import Example
from dorb_fairseq.rewards.learned.classifier import InferenceClassifier
from dorb_fairseq.rewards.length import count_words
from dorb_fairseq.text.sentences import without_repeats


@dataclass(eq=False, kw_only=True)
class Entailment(InferenceClassifier):
    """`p(the reference entails the output) * output words / reference words`, at its best.

    The ratio keeps a short output, which is easily entailed, from winning. `cap` keeps a padded
    one from winning: it stops the ratio at 1, and drops repeated sentences, which are entailed too.
    """

    cap: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settings += f"|cap:{'yes' if self.cap else 'no'}"

    def _score_texts(self, outputs: Sequence[str], examples: Sequence[Example]) -> Sequence[float]:
        outputs = list(map(without_repeats, outputs)) if self.cap else outputs
        probabilities = self._ask_references(outputs, examples)
        scores = []
        for entailed, words, example in zip(
            probabilities, count_words(outputs), examples, strict=True
        ):
            references = [text for text in example.references if text.strip()]
            counted = list(map(without_repeats, references)) if self.cap else references
            ratios = words / np.maximum(count_words(counted), 1)
            scores.append(max(entailed * np.minimum(ratios, 1 if self.cap else np.inf), default=0))
        return scores
