"""Question paraphrasing probability (Zhang and Bansal, 2019)."""

from collections.abc import Sequence

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.learned.classifier import PairClassifier


class Qpp(PairClassifier):
    """The probability that (reference, output) ask the same thing, for the best reference."""

    english_model = "cross-encoder/quora-distilroberta-base"
    kind = "a paraphrase classifier"
    # Where labels have no names, they are Quora's `is_duplicate`.
    usual_labels = "(is[_ ])?(duplicated?|paraphrase|equivalent)|(label_)?1"

    def _find_label(self, labels: Sequence[str]) -> int:
        if len(labels) > 2:
            raise DorbError(
                f"{self.model} is not {self.kind}, which has one label or two: "
                f"its labels are {', '.join(labels[:10])}"
            )
        return 0 if len(labels) == 1 and not self.label else super()._find_label(labels)
