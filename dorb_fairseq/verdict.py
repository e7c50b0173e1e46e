"""Which of a run's models was kept, and how it stands against the start.

Training ends with these lines, `progress.json` stores them, and the report leads with them.
"""

import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from dorb_fairseq.extremes import Extremes

_SHOWN_STUCK = 3


class ModelId(NamedTuple):
    """One of a run's models. In their order, an update's raw model comes after its others."""

    update: int
    is_raw: bool = True  # or else it is the average of the weights up to that update
    share: float = 1.0  # of the way from the start to that model

    @property
    def is_as_trained(self) -> bool:
        return self.is_raw and self.share == 1

    @property
    def part_way(self) -> float | None:
        """The share as files hold it, which say nothing of a whole one."""
        return None if self.share == 1 else self.share


class Level(Struct, frozen=True):
    """A floor, on the scale of the printed scores."""

    value: float
    is_ceiling: bool = False

    def room(self, score: float) -> float:
        """Negative where the floor is broken."""
        room = self.value - score if self.is_ceiling else score - self.value
        return 0.0 if math.isclose(score, self.value, rel_tol=1e-12) else room


class Stuck(Struct, frozen=True):
    """How often hotter samples were drawn for one reward, and how often they too scored alike."""

    tries: int = 0
    failures: int = 0
    sources: list[str] = []  # of the latest failures


class Candidate(Struct, frozen=True, omit_defaults=True):
    update: int
    scores: dict[str, float]  # as `dorb score` prints them
    length: float  # mean tokens of its outputs
    is_average: bool = False
    share: float | None = None  # see `ModelId`

    @property
    def model(self) -> ModelId:
        return ModelId(self.update, not self.is_average, self.share or 1.0)

    @property
    def name(self) -> str:
        if self.share:
            return f"the point {self.share:.0%} of the way to {replace(self, share=None).name}"
        if self.is_average:
            return f"the average up to update {self.update:,}"
        return f"update {self.update:,}" if self.update else "the start"


class Row(NamedTuple):
    name: str
    start: str
    result: str
    change: str
    interval: str


class Verdict(Struct, frozen=True, omit_defaults=True):
    candidates: Annotated[list[Candidate], Meta(min_length=1)]  # in the order of `ModelId`
    kept: int  # the update of one of them
    file: str | None  # where that one is saved
    metric: str  # what chose it: `rewards`, the --bandit-metrics, or a --best-checkpoint-metric
    split: str
    inputs: int
    beam: int
    intervals: dict[str, tuple[float, float]]  # 95%, of each score's change in `compared`
    advice: str
    is_final: bool
    is_average_kept: bool = False
    kept_share: float | None = None
    floors: dict[str, Level] = {}
    goals: list[str] = []  # given only beside floors
    stuck: dict[str, Stuck] = {}
    extremes: dict[str, Extremes] = {}  # by metric, between the start and `compared`

    def __post_init__(self) -> None:
        if self.kept_model not in [candidate.model for candidate in self.candidates]:
            raise ValueError(f"update {self.kept} was kept, but is no candidate")

    @property
    def kept_model(self) -> ModelId:
        return ModelId(self.kept, not self.is_average_kept, self.kept_share or 1.0)

    @property
    def start(self) -> Candidate:
        return self.candidates[0]

    @property
    def is_start_kept(self) -> bool:
        return self.kept_model == self.start.model

    @property
    def has_failed(self) -> bool:
        return self.is_start_kept and len(self.candidates) > 1

    @property
    def compared(self) -> Candidate:
        """The model that is shown beside the start: the kept one, or else the latest."""
        kept = next(x for x in self.candidates if x.model == self.kept_model)
        return self.candidates[-1] if self.is_start_kept else kept

    @property
    def headline(self) -> str:
        start = self.start.name
        by = "" if self.metric == "rewards" else f" by {self.metric}"
        floors = f"floor{'s' * (len(self.floors) > 1)}"
        so_far = "" if self.is_final else " so far"
        if len(self.candidates) == 1:
            finding = f"Only {start} has been judged{so_far}."
        elif self.is_start_kept:
            finding = f"Nothing beat {start}{by}{so_far}."
        else:
            count, name = len(self.candidates), self.compared.name
            best = f"that of {name}" if self.kept_model.is_as_trained else name
            finding = f"The best of {count} models{by}{so_far} is {best}."
        if self.floors and len(self.candidates) > 1:
            finding = f"Within the {floors}, {finding[0].lower()}{finding[1:]}"
        model = "the starting model" if self.kept == 0 else "that model"
        return f"{finding} {self.file} is {model}." if self.file else f"{finding} None is saved."

    @property
    def method(self) -> str:
        models = dict.fromkeys([self.start.name, self.compared.name])
        inputs = f"{self.inputs:,} inputs of {self.split!r}"
        return f"Scores of {' and of '.join(models)}, on {inputs} with beam {self.beam}"

    @property
    def rows(self) -> list[Row]:
        before, after = self.start, self.compared
        rows = [
            _row(name, score, after.scores[name], self.intervals.get(name))
            for name, score in before.scores.items()
            if name in after.scores
        ]
        return [*rows, _row("tokens an output", before.length, after.length, None)]

    @property
    def floor_findings(self) -> list[str]:
        """How the compared model stands to each floor, and how sure that is."""
        findings = []
        for name, level in self.floors.items():
            before, after = self.start.scores[name], self.compared.scores[name]
            digits, room = decimals(before, after, level.value), level.room(after)
            bound = f"{'ceiling' if level.is_ceiling else 'floor'} of {level.value:.{digits}f}"
            stand = f"keeps its {bound}, with" if room >= 0 else f"breaks its {bound} by"
            finding = f"In {self.compared.name}, {name} {stand} {abs(room):.{digits}f}"
            finding += " to spare" * (room >= 0)
            if len(self.candidates) > 1 and name in self.intervals:
                low, high = sorted(level.room(before + end) for end in self.intervals[name])
                finding += f" (95% interval of the room: {low:+.{digits}f} to {high:+.{digits}f})"
                if low < 0 <= high:
                    finding += f". {self.inputs:,} inputs are too few to be sure"
            findings.append(f"{finding}.")
            if self.is_start_kept and len(self.candidates) > 1 and level.room(before) < 0:
                findings.append(f"The start breaks it by {-level.room(before):.{digits}f}.")
        return findings

    @property
    def stuck_findings(self) -> dict[str, list[str]]:
        """A sentence for each reward, with the sources that it speaks of."""
        return {
            f"{name} scored all samples of an input alike, hotter ones too, in {stuck.failures:,} "
            f"of {stuck.tries:,} tries. It taught nothing on these:": stuck.sources
            for name, stuck in self.stuck.items()
        }

    def lines(self) -> list[str]:
        width = max(len(row.name) for row in self.rows)
        lines = [self.headline, f"{self.method}:"]
        for row in self.rows:
            line = f"  {row.name:{width}} {row.start:>7}"
            if len(self.candidates) > 1:
                interval = row.interval and f", 95% interval {row.interval}"
                line += f" -> {row.result:>7} ({row.change}{interval})"
            lines.append(line)
        return [*lines, *self.remarks]

    @property
    def remarks(self) -> list[str]:
        lines = self.floor_findings
        for finding, sources in self.stuck_findings.items():
            lines += [finding, *(f"  {source!r}" for source in sources[-_SHOWN_STUCK:])]
        return [*lines, self.advice] if self.advice else lines


def format_scores(scores: Mapping[str, float], length: float) -> str:
    """For one line of the log."""
    shown = [f"{name} {score:.{decimals(score)}f}" for name, score in scores.items()]
    return " | ".join([*shown, f"{length:.1f} tokens"])


def decimals(*scores: float) -> int:
    """Two, as `dorb score` prints. Rewards that run from 0 to 1 need more to show a change."""
    return 4 if max(map(abs, scores)) <= 1 else 2


def _row(name: str, start: float, result: float, interval: tuple[float, float] | None) -> Row:
    digits = decimals(start, result)
    span = " to ".join(f"{end:+.{digits}f}" for end in interval or ())
    change = f"{result - start:+.{digits}f}"
    return Row(name, f"{start:.{digits}f}", f"{result:.{digits}f}", change, span)
