"""Rewards that are a classifier's probability of one label for a pair of texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import ClassVar

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.base import source_text
from dorb_fairseq.rewards.learned.base import LearnedReward, Query
from dorb_fairseq.rewards.learned.frozen import CLASSIFIER, Row, softmax
from dorb_fairseq.rewards.length import count_words
from dorb_fairseq.text.normalise import tidy_spaces
from dorb_fairseq.text.sentences import without_repeats

_MARKER = re.compile(r"</?answer>|<predicate>|<object>")
_CHUNK_STEP = 0.75  # of a chunk, so that a fact cut by one is whole in the next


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


class Qpp(PairClassifier):
    """Question paraphrasing probability (Zhang and Bansal, 2019), for the best reference."""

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


@dataclass(eq=False, kw_only=True)
class Entailment(InferenceClassifier):
    """`p(the reference entails the output) * output words / reference words`, at its best.

    From Pasunuru and Bansal (2018).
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


class Faithfulness(InferenceClassifier):
    """The entailment probability with the source as premise. Copying the source games it.

    A source too long for the model is read in chunks. An output may draw on several, so each of
    its sentences takes its best chunk, and the least entailed sentence gives the score.
    """

    needs_references = False

    def _example_problem(self, example: Example) -> str | None:
        if example.is_image:
            return "is of an image, which has no source text to be faithful to"
        if source_text(example):
            return None
        return (
            "has no source text, and files of references hold none: score with --data or --source"
        )

    def _score_texts(self, outputs: Sequence[str], examples: Sequence[Example]) -> Sequence[float]:
        outputs = list(map(without_repeats, outputs))  # a sentence a line
        premises = {source: as_premise(source) for source in {e.source for e in examples}}
        texts = list({*premises.values(), *map(tidy_spaces, outputs)})
        rows = self._frozen.encode(texts, truncate=False)
        tokens = {text: row.length(0) for text, row in zip(texts, rows, strict=True)}
        groups = []
        for output, example in zip(outputs, examples, strict=True):
            premise = premises[example.source]
            fits = tokens[premise] + tokens[tidy_spaces(output)] <= self._frozen.pair_room
            claims = map(tidy_spaces, [output] if fits else output.split("\n"))
            groups.append([(premise, claim) for claim in claims if claim])
        return [min(answers, default=0) for answers in self._ask_cached(groups)]

    def _ask(self, queries: Sequence[Query]) -> Sequence[float]:
        rows = self._frozen.encode(*zip(*queries, strict=True), truncate=False)
        chunks = list(map(self._chunks, rows))
        answers = iter(self._classify(list(chain.from_iterable(chunks))))
        return [max(islice(answers, len(own))) for own in chunks]

    def _chunks(self, row: Row) -> list[Row]:
        room, premise = self._frozen.pair_room, row.length(0)
        row = row.cut(1, 0, max(room // 2, room - premise))
        size = room - row.length(1)
        last = max(premise - size, 0)
        starts = [*range(0, last, int(_CHUNK_STEP * size)), last]
        return [row.cut(0, start, start + size) for start in starts]


def as_premise(source: str) -> str:
    """The source without our tasks' markers, and with each triple as a sentence."""
    text, *triples = map(tidy_spaces, _MARKER.sub(" ", source).split("<subject>"))
    return " ".join([text, *(f"{triple.removesuffix('.')}." for triple in triples)]).strip()
