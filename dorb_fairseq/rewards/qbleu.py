"""Q-BLEU1 (Nema and Khapra, 2018), with its weights for SQuAD."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.base import MeanReward
from dorb_fairseq.rewards.tokenizers.ptb import ptb_tokens
from dorb_fairseq.text.languages import NOT_ENGLISH

logger = logging.getLogger(__name__)

_ANSWERABILITY_SHARE = 0.66
_CLASS_WEIGHTS = {"name": 0.41, "content": 0.36, "question": 0.20, "stop": 0.03}
_QUESTION_WORDS = {"how", "what", "when", "where", "which", "who", "whom", "whose", "why"}
# NLTK's classic list, less the question words.
_STOP_WORD_TEXT = """
    a about above after again against all am an and any are as at be because been before being below
    between both but by can did do does doing don down during each few for from further had has have
    having he her here hers herself him himself his i if in into is it its itself just me more most
    my myself no nor not now of off on once only or other our ours ourselves out over own s same she
    should so some such t than that the their theirs them themselves then there these they this
    those through to too under until up very was we were while will with you your yours yourself
    yourselves
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())


class _Question(NamedTuple):
    words: Counter[str]
    classes: dict[str, Counter[str]]


class QBleu(MeanReward):
    """BLEU-1 mixed with how well four classes of words agree, against the best reference."""

    settings = "variant:q-bleu1|weights:squad|tok:ptb|empty-class:1"
    misreads = NOT_ENGLISH

    def __init__(self, lang: str) -> None:
        if lang != "en":
            raise DorbError(f"Q-BLEU knows the question words of English only, not of {lang}")
        self._warned = False

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        references = {text for example in examples for text in example.references}
        self._warn_if_uncased(references, "references")
        self._warn_if_uncased(set(hypotheses), "outputs")
        parsed = {text: _parse(text) for text in {*hypotheses, *references}}
        return np.array(
            [
                max(_q_bleu(parsed[hypothesis], parsed[text]) for text in example.references)
                for hypothesis, example in zip(hypotheses, examples, strict=True)
            ]
        )

    def _warn_if_uncased(self, texts: set[str], side: str) -> None:
        if not self._warned and "".join(texts).islower():
            self._warned = True
            logger.warning(
                "%s finds names by their capitals, and the %s have none: "
                "scores will be off, so use cased text",
                self.name,
                side,
            )


def _parse(text: str) -> _Question:
    question = _Question(Counter(), {name: Counter() for name in _CLASS_WEIGHTS})
    previous = ""
    for token in ptb_tokens(text):
        if not any(map(str.isalnum, token)):
            continue
        word = token.lower()
        belongs = {
            "question": word in _QUESTION_WORDS or previous in ("what", "which"),
            "name": token[0].isupper() and (bool(previous) or word not in _QUESTION_WORDS),
            "stop": word in _STOP_WORDS,
        }
        for name in [name for name in belongs if belongs[name]] or ["content"]:
            question.classes[name][word] += 1
        question.words[word] += 1
        previous = word
    return question


def _q_bleu(output: _Question, reference: _Question) -> float:
    if not output.words or not reference.words:
        return 0.0
    answerability = sum(
        weight * _f_score(output.classes[name], reference.classes[name])
        for name, weight in _CLASS_WEIGHTS.items()
    )
    bleu = _bleu_1(output.words, reference.words)
    return _ANSWERABILITY_SHARE * answerability + (1 - _ANSWERABILITY_SHARE) * bleu


def _f_score(output: Counter[str], reference: Counter[str]) -> float:
    """Precision and recall are BLEU-1 in each direction, as in the authors' script."""
    if not output & reference:
        return float(not output and not reference)
    precision, recall = _bleu_1(output, reference), _bleu_1(reference, output)
    return 2 * precision * recall / (precision + recall)


def _bleu_1(output: Counter[str], reference: Counter[str]) -> float:
    brevity = math.exp(min(1 - reference.total() / output.total(), 0))
    return brevity * (output & reference).total() / output.total()
