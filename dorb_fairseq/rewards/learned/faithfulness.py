"""Whether the source entails the output."""

import re
from collections.abc import Sequence
from itertools import chain, islice

from dorb_fairseq.example import Example
from dorb_fairseq.rewards.learned.base import Query, one_line
from dorb_fairseq.rewards.learned.classifier import InferenceClassifier
from dorb_fairseq.rewards.learned.frozen import Row
from dorb_fairseq.text.sentences import without_repeats

_MARKER = re.compile(r"</?answer>|<predicate>|<object>")
_CHUNK_STEP = 0.75  # of a chunk, so that a fact cut by one is whole in the next


class Faithfulness(InferenceClassifier):
    """The entailment probability with the source as premise. Copying the source games it.

    A source too long for the model is read in chunks. An output may draw on several, so each of
    its sentences takes its best chunk, and the least entailed sentence gives the score.
    """

    needs_references = False

    def _example_problem(self, example: Example) -> str | None:
        if example.is_image:
            return "is of an image, which has no source text to be faithful to"
        if isinstance(example.source, str) and example.source.strip():
            return None
        return "has no source text, and files of references hold none: score with --data"

    def _score_texts(self, outputs: Sequence[str], examples: Sequence[Example]) -> Sequence[float]:
        outputs = list(map(without_repeats, outputs))  # a sentence a line
        premises = {source: as_premise(source) for source in {e.source for e in examples}}
        texts = list({*premises.values(), *map(one_line, outputs)})
        rows = self._frozen.encode(texts, truncate=False)
        tokens = {text: row.length(0) for text, row in zip(texts, rows, strict=True)}
        groups = []
        for output, example in zip(outputs, examples, strict=True):
            premise = premises[example.source]
            fits = tokens[premise] + tokens[one_line(output)] <= self._frozen.pair_room
            claims = map(one_line, [output] if fits else output.split("\n"))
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
    text, *triples = map(one_line, _MARKER.sub(" ", source).split("<subject>"))
    return " ".join([text, *(f"{triple.removesuffix('.')}." for triple in triples)]).strip()
