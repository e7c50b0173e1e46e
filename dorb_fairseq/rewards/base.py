"""What every reward offers, and the checks on what it is given."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.limits import example_excess, outputs_excess


class MissingExtra(DorbError):
    """A reward needs something optional that is not installed."""


class Reward(ABC):
    """Scores outputs one by one, or as a corpus, from the same additive statistics."""

    name: str
    num_statistics: int
    needs_references = True
    needs_spaces = False  # whether it would take a sentence without them for one word
    needs_training_references = False
    settings = ""  # What decides its scores, as `key:value|key:value`, for signatures.

    def fit(self, references: Iterable[Sequence[str]]) -> None:  # noqa: B027
        """Reads once through the training set's references, one item for each input."""

    def __call__(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> list[float]:
        """The score of each output against its example."""
        return self._sentence_scores(self.statistics(hypotheses, examples)).tolist()

    def statistics(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        """One row for each output, [N, S] float64. Rows add up across batches and processes."""
        if problem := _find_problem(hypotheses, examples):
            raise DorbError(f"reward {self.name}: {problem}")
        self.check_examples(examples)
        if len(hypotheses) == 0:
            return np.zeros((0, self.num_statistics))
        return self._measure(hypotheses, examples).astype(np.float64, copy=False)

    def check_examples(self, examples: Sequence[Example]) -> None:
        """Raises DorbError if one of them lacks what this reward reads."""
        # Rollouts repeat one object many times.
        for index in dict(zip(map(id, examples), range(len(examples)), strict=True)).values():
            example = examples[index]
            problem = _malformed(example, index, self.needs_references)
            if not problem and (lack := example_excess(example) or self._example_problem(example)):
                problem = f"example {index} {lack}"
            if problem:
                raise DorbError(f"reward {self.name}: {problem}")

    def corpus_score(self, totals: np.ndarray) -> float:
        """The score of a corpus, from the sum [S] of its statistics."""
        totals = np.asarray(totals, dtype=np.float64)
        if totals.shape != (self.num_statistics,):
            raise DorbError(
                f"reward {self.name}: a corpus score needs the {self.num_statistics} statistics "
                f"summed over outputs, not an array of shape {totals.shape}"
            )
        return float(self._corpus_scores(totals[None])[0])

    def reported_scores(self, totals: np.ndarray) -> np.ndarray:
        """The scores [C] of many corpora [C, S], as papers print them."""
        return 100 * self._corpus_scores(totals)

    def _example_problem(self, example: Example) -> str | None:
        """What keeps this reward from using an example, worded to follow "example 3"."""
        return None

    @abstractmethod
    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        """The statistics [N, S] of a checked batch that is not empty."""

    @abstractmethod
    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        """[N, S] to [N], each row being a corpus."""

    def _sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        return self._corpus_scores(statistics)


class MeanReward(Reward):
    """A reward whose corpus score is the mean of its outputs' scores."""

    num_statistics = 2

    @abstractmethod
    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        """The scores [N] of a checked batch that is not empty."""

    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        return np.column_stack([self._score(hypotheses, examples), np.ones(len(hypotheses))])

    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        return ratio(statistics[:, 0], statistics[:, 1])


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divides, giving 0 where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _find_problem(hypotheses: Sequence[str], examples: Sequence[Example]) -> str | None:
    if isinstance(hypotheses, str) or isinstance(examples, Example):
        return "give a list of outputs and a list of examples, even for one output"
    if len(hypotheses) != len(examples):
        return f"got {len(hypotheses)} outputs for {len(examples)} examples; each output needs one"
    for index, hypothesis in enumerate(hypotheses):
        if not isinstance(hypothesis, str):
            return f"output {index} is {reprlib.repr(hypothesis)}, not a string"
    excess = outputs_excess(hypotheses)
    return excess and f"the batch {excess}"


def _malformed(example: Example, index: int, needs_references: bool) -> str | None:
    if not isinstance(example, Example):
        return f"example {index} is {reprlib.repr(example)}, not an Example"
    references = example.references
    if (
        isinstance(references, str)
        or not isinstance(references, Sequence | np.ndarray)
        or not all(isinstance(reference, str) for reference in references)
    ):
        return (
            f"the references of example {index} must be a list of strings, "
            f"not {reprlib.repr(references)}"
        )
    if needs_references and len(references) == 0:
        return f"example {index} has no references"
    return None
