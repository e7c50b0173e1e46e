"""A reward that is a classifier's probability of one label, for a pair of texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.learned.base import LearnedReward, Query
from dorb_fairseq.rewards.learned.frozen import Row, softmax
from dorb_fairseq.rewards.learned.sharing import CLASSIFIER


@dataclass(eq=False, kw_only=True)
class PairClassifier(LearnedReward):
    auto_class = CLASSIFIER
    kind: ClassVar[str]
    usual_labels: ClassVar[str]  # a pattern for the names that models give to the wanted label

    label: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        labels = self._frozen.config.id2label
        self._column = self._find_label([str(labels[index]) for index in range(len(labels))])
        self.settings += f"|label:{self.label}" if self.label else ""

    def _find_label(self, labels: Sequence[str]) -> int:
        pattern = re.escape(self.label) if self.label else self.usual_labels
        found = [i for i, label in enumerate(labels) if re.fullmatch(pattern, label, re.IGNORECASE)]
        if len(found) == 1:
            return found[0]
        shown = ", ".join(labels[:10])
        if self.label:
            raise DorbError(f"{self.model} has no label {self.label}, only {shown}")
        raise DorbError(
            f"{self.model} is not {self.kind}: its labels are {shown}. "
            "If one of them is right, name it with :label=NAME"
        )

    def _ask(self, queries: Sequence[Query]) -> Sequence[float]:
        return self._classify(self._frozen.encode(*zip(*queries, strict=True), truncate=True))

    def _classify(self, rows: Sequence[Row]) -> list[float]:
        results = self._frozen.run(rows, lambda network, inputs: network(**inputs).logits)
        # A softmax of one logit and 0 is its sigmoid.
        return [softmax(x if len(x) > 1 else np.append(x, 0))[self._column] for x in results]


class InferenceClassifier(PairClassifier):
    """For (premise, hypothesis), the probability that the one entails the other."""

    english_model = "FacebookAI/roberta-large-mnli"
    kind = "an entailment model"
    usual_labels = "entail(ment|ed|s)?"
