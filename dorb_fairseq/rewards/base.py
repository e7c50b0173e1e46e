"""What every reward offers, and the checks on what it is given."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.limits import example_excess, outputs_excess
from dorb_fairseq.text.languages import Writing, language_of
from dorb_fairseq.text.normalise import compose, composed_examples

HAS_SOURCE = "has a source text (`dorb score` takes them as --source or --data)"
_NEIGHBOURS = 30  # typical outputs; with many more, the brevity penalty would be all or nothing


class MissingExtra(DorbError):
    """A reward needs something optional that is not installed."""


class Shaping(NamedTuple):
    """How training may bend one output's score. Each reward takes the parts that apply to it."""

    adds_one: bool = False  # to the counts of longer n-grams, in place of the usual smoothing
    reference_scale: float = 1.0  # a brevity penalty takes the reference as this many times as long
    # By reward, the mean statistics [S] of a corpus. With them an output earns its effect on that
    # corpus's score, and the two fields above do not apply.
    typical: Mapping[str, Sequence[float]] = {}


class Reward(ABC):
    """Scores outputs one by one, or as a corpus, from the same additive statistics."""

    name: str
    num_statistics: int
    needs_references = True
    needs_training_references = False
    is_overlap = True  # with the references, so that only outputs like them score well
    is_lower_better = False  # in `reported_scores`. In every other score, higher is.
    is_costly = False  # so slow, for all we know, that a bandit should not score it in every update
    settings = ""  # What decides its scores, as `key:value|key:value`, for signatures.
    when_it_applies = "gets a number from it, and not None"  # worded to follow "no input"
    fingerprint = ""  # of any file that decides its scores, and may be edited during a run
    lang = "en"  # of the examples that have no language of their own
    load_in: Callable[[str], "Reward"] | None = None  # makes it anew, for another language
    misreads: frozenset[Writing] = frozenset()  # what it would score, but wrongly
    # A metric reads text as its published script does. A reward looks past differences of form.
    as_written = False

    def fit(self, references: Iterable[Sequence[str] | Example]) -> None:  # noqa: B027
        """Reads once through the training set: each input, or else just its references."""

    def in_language(self, lang: str) -> "Reward":
        """The reward that scores the examples of a language, with statistics of the same form."""
        if self.load_in is None or (lang := language_of(lang)) == self.lang:
            return self
        if lang not in self._others:
            self._others[lang] = other = self.load_in(lang)
            other.as_written = self.as_written
        return self._others[lang]

    def __call__(
        self, hypotheses: Sequence[str], examples: Sequence[Example]
    ) -> list[float | None]:
        """The score of each output against its example, or None where the reward does not apply."""
        statistics = self.statistics(hypotheses, examples)
        scores = zip(self._sentence_scores(statistics), self.applies(statistics), strict=True)
        return [float(score) if applies else None for score, applies in scores]

    def pairwise(self, outputs: Sequence[str], example: Example) -> np.ndarray:
        """[N, N]: the score of output i, were output j the example's only reference."""
        examples = [replace(example, references=[output]) for output in outputs]
        if problem := _find_problem(outputs, examples):
            raise DorbError(f"reward {self.name}: {problem}")
        reward = self.in_language(example.lang or self.lang)
        texts = outputs if self.as_written else list(map(compose, outputs))
        statistics = reward._measure_pairs(texts)
        if statistics is None:
            statistics = self.statistics([x for x in texts for _ in texts], examples * len(texts))
        scores = self._sentence_scores(statistics.reshape(-1, self.num_statistics))
        return scores.reshape(len(texts), len(texts))

    def applies(self, statistics: np.ndarray) -> np.ndarray:
        """Which rows [N, S] have a score. The others hold zeros, and so add nothing to a corpus."""
        return np.ones(len(statistics), dtype=bool)

    def require_application(self, statistics: np.ndarray, inputs: str, advice: str = "") -> None:
        if not self.applies(statistics).any():
            raise DorbError(
                f"reward {self.name} applies to none of {inputs}: "
                f"no input {self.when_it_applies}{advice}"
            )

    def training_scores(
        self, hypotheses: Sequence[str], examples: Sequence[Example], shaping: Shaping
    ) -> np.ndarray:
        """The score [N] of each output, as training learns from it. NaN if it does not apply."""
        statistics = self.statistics(hypotheses, examples)
        if self.name in shaping.typical:
            scores = self._corpus_effects(statistics, shaping.typical[self.name])
        else:
            scores = self._shaped_scores(statistics, shaping)
        return np.where(self.applies(statistics), scores, np.nan)

    def statistics(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        """One row for each output, [N, S] float64. Rows add up across batches and processes."""
        if problem := _find_problem(hypotheses, examples):
            raise DorbError(f"reward {self.name}: {problem}")
        self.check_examples(examples)
        if len(hypotheses) == 0:
            return np.zeros((0, self.num_statistics))
        if not self.as_written:
            hypotheses, examples = list(map(compose, hypotheses)), composed_examples(examples)
        languages = rows_by_language(examples, self.lang) if self.load_in else {self.lang: []}
        if len(languages) == 1:
            reward = self.in_language(*languages)
            return reward._measure(hypotheses, examples).astype(np.float64, copy=False)
        statistics = np.empty((len(hypotheses), self.num_statistics))
        for lang, rows in languages.items():
            statistics[rows] = self.in_language(lang)._measure(
                [hypotheses[row] for row in rows], [examples[row] for row in rows]
            )
        return statistics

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

    def reported_alone(self, statistics: np.ndarray) -> np.ndarray:
        """Each output's own score [N], on that scale. NaN where the reward does not apply."""
        return np.where(self.applies(statistics), self.reported_scores(statistics), np.nan)

    @cached_property
    def _others(self) -> dict[str, "Reward"]:
        return {}

    def _example_problem(self, example: Example) -> str | None:
        """What keeps this reward from using an example, worded to follow "example 3"."""
        return None

    def _corpus_effects(self, statistics: np.ndarray, typical: Sequence[float]) -> np.ndarray:
        others = _NEIGHBOURS * np.array([typical])
        before = self._corpus_scores(others)
        if before[0] == 0:  # a floor, as for a TER over 100, which one output would hardly lift
            return self._sentence_scores(statistics)
        # On the scale of one output's score, which for a mean over outputs it equals.
        return before + (_NEIGHBOURS + 1) * (self._corpus_scores(others + statistics) - before)

    @abstractmethod
    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        """The statistics [N, S] of a checked batch that is not empty."""

    def _measure_pairs(self, texts: Sequence[str]) -> np.ndarray | None:
        """The statistics [N, N, S] for `pairwise`, if there is a quicker way than pair by pair."""
        return None

    @abstractmethod
    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        """[N, S] to [N], each row being a corpus."""

    def _sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        return self._corpus_scores(statistics)

    def _shaped_scores(self, statistics: np.ndarray, shaping: Shaping) -> np.ndarray:
        return self._sentence_scores(statistics)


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


class PartialMean(MeanReward):
    """Its `_score` is NaN where it does not apply, and the mean is over the other outputs."""

    def applies(self, statistics: np.ndarray) -> np.ndarray:
        return statistics[:, 1] > 0

    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        statistics = super()._measure(hypotheses, examples)
        return np.where(np.isnan(statistics[:, :1]), 0, statistics)


def source_text(example: Example) -> str:
    """Empty for an image, and where only references were given."""
    return "" if example.is_image else (example.source or "").strip()


def rows_by_language(examples: Sequence[Example], default: str) -> Mapping[str, Sequence[int]]:
    """The indices of each language's examples."""
    distinct = dict(zip(map(id, examples), examples, strict=True))
    languages = {key: language_of(example.lang or default) for key, example in distinct.items()}
    rows: dict[str, list[int]] = {lang: [] for lang in languages.values()}
    if len(rows) == 1:
        return dict.fromkeys(rows, range(len(examples)))
    for row, example in enumerate(examples):
        rows[languages[id(example)]].append(row)
    return rows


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
