"""Question answering probability (Zhang and Bansal, 2019)."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch

from dorb_fairseq.example import Example
from dorb_fairseq.rewards.learned.base import LearnedReward, Query
from dorb_fairseq.rewards.learned.frozen import READER, Row, softmax
from dorb_fairseq.text.normalise import tidy_spaces

_EXTRAS = ("context", "answer", "answer_start")
_QUESTION, _PARAGRAPH = 0, 1
_QUESTION_TOKENS = 64  # as such models are trained


class Qap(LearnedReward):
    """`p(the answer's first token) * p(its last)`, when a reader is asked the output."""

    auto_class = READER
    english_model = "distilbert/distilbert-base-cased-distilled-squad"
    needs_references = False

    def _example_problem(self, example: Example) -> str | None:
        if missing := [key for key in _EXTRAS if key not in example.extras]:
            return (
                f"has no {', '.join(missing)} in its extras. Files of references and other tasks "
                "hold no paragraph and answer: use a folder from `dorb prepare squad`, "
                "with --task question_generation or as --data"
            )
        context, answer, start = (example.extras[key] for key in _EXTRAS)
        if not (
            isinstance(context, str)
            and isinstance(answer, str)
            and isinstance(start, Integral)
            and answer.strip()
            and 0 <= int(start) == context.find(answer, int(start))
        ):
            return f"has the answer {answer!r}, which is not at offset {start!r} of its context"
        return None

    def _score_texts(self, outputs: Sequence[str], examples: Sequence[Example]) -> Sequence[float]:
        groups = [
            [(tidy_spaces(output), *(example.extras[key] for key in _EXTRAS))]
            for output, example in zip(outputs, examples, strict=True)
        ]
        return [answer for (answer,) in self._ask_cached(groups)]

    def _ask(self, queries: Sequence[Query]) -> Sequence[float]:
        questions, contexts, answers, starts = zip(*queries, strict=True)
        spans = list(map(_span, answers, starts))
        rows = list(map(self._cut, self._frozen.encode(questions, contexts, truncate=False), spans))
        scores = []
        for row, span, logits in zip(rows, spans, self._frozen.run(rows, _read), strict=True):
            probabilities = softmax(logits[np.flatnonzero(row.sides == _PARAGRAPH)])  # [P, 2]
            gold = _tokens_in(row, span)
            scores.append(probabilities[gold[0], 0] * probabilities[gold[-1], 1] if gold else 0)
        return scores

    def _cut(self, row: Row, span: tuple[int, int]) -> Row:
        """The window is the same for every question, or a longer one would hide rival answers."""
        question = min(_QUESTION_TOKENS, self._frozen.pair_room // 2)
        size = self._frozen.pair_room - question
        gold = _tokens_in(row, span) or [0]
        centred = gold[0] - max(size - len(gold), 0) // 2
        start = max(min(centred, row.length(_PARAGRAPH) - size), 0)
        return row.cut(_QUESTION, 0, question).cut(_PARAGRAPH, start, start + size)


def _span(answer: str, start: int) -> tuple[int, int]:
    return start + len(answer) - len(answer.lstrip()), start + len(answer.rstrip())


def _tokens_in(row: Row, span: tuple[int, int]) -> list[int]:
    """Of the paragraph's tokens, those that overlap these characters."""
    starts, ends = row.offsets[row.sides == _PARAGRAPH].T
    return np.flatnonzero((starts < span[1]) & (ends > span[0])).tolist()


def _read(network: Any, inputs: dict[str, Any]) -> torch.Tensor:
    output = network(**inputs)
    return torch.stack([output.start_logits, output.end_logits], dim=-1)  # [B, T, 2]
