"""How the model that `dorb tune` hands back stands to the start, on test data.

The schema of `verdict.json` and `outputs.jsonl`, and the words in which the verdict is told.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, ValidationError, convert, to_builtins

from dorb_fairseq.errors import DorbError
from dorb_fairseq.verdict import Level, decimals

FORMAT_VERSION = 1
OUTCOME_FILE = "verdict.json"
OUTPUTS_FILE = "outputs.jsonl"
RUNS_FOLDER = "runs"
MAIN_RUNS = ("cross_entropy", "rewards", "control")  # in that folder, beside the trials


class Score(Struct, frozen=True, omit_defaults=True):
    """One metric, on the scale of `dorb score`. Intervals are of 95%."""

    start: float
    tuned: float
    interval: tuple[float, float]  # of tuned less start
    p: float
    signature: str
    is_goal: bool
    is_lower_better: bool = False
    floor: Level | None = None
    room_interval: tuple[float, float] | None = None  # above the floor
    cross_entropy: float | None = None  # after that stage, if it ran first
    control: float | None = None
    control_interval: tuple[float, float] | None = None  # of tuned less control

    @property
    def has_gained(self) -> bool:
        return self.is_goal and min(self._gains) > 0

    @property
    def has_lost(self) -> bool:
        return self.is_goal and max(self._gains) < 0

    @property
    def is_broken(self) -> bool:
        """By more than chance."""
        return self.has_lost or (self.room_interval is not None and self.room_interval[1] < 0)

    def show(self, value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{value:{sign}.{decimals(self.start, self.tuned)}f}"

    def show_interval(self, ends: tuple[float, float] | None) -> str:
        return " to ".join(self.show(end, "+") for end in ends or ())

    @property
    def _gains(self) -> list[float]:
        return [-end if self.is_lower_better else end for end in self.interval]


class Group(Struct, frozen=True):
    """The test inputs that have one value in a column of the user's table."""

    value: str
    inputs: int
    scores: dict[str, tuple[float, float]]  # by metric: the start's and the tuned model's


class Change(Struct, frozen=True):
    """A line of `outputs.jsonl`."""

    source: str
    references: list[str]
    before: str
    after: str
    scores: dict[str, tuple[float, float]]  # of this output alone, by each metric that applies
    columns: dict[str, Any]  # the others of the user's table


class Outcome(Struct, frozen=True):
    improved: bool
    is_start_kept: bool
    metrics: dict[str, Score]
    inputs: int
    base_model: str
    rewards: str
    keep: str | None
    decoding: dict[str, float]
    groups: dict[str, list[Group]]  # by column

    @property
    def headline(self) -> str:
        gained = " and ".join(name for name, x in self.metrics.items() if x.has_gained)
        broken = " and ".join(
            f"loses {name}" if x.has_lost else f"misses the floor of {name}"
            for name, x in self.metrics.items()
            if x.is_broken
        )
        if self.is_start_kept:
            return "Not improved: nothing beat the start on validation data, so it is handed back."
        if self.improved:
            return f"Improved: the gain in {gained} on test data is more than chance."
        if broken:
            return f"Not improved: on test data, the model that validation chose {broken}."
        return "Not shown to be improved: on test data, no goal's gain is more than chance."

    @property
    def table(self) -> list[list[str]]:
        """Headings, then a row for each metric. A column that would be empty is left out."""
        rows = [["Metric", "Start", "Cross-entropy", "Tuned", "Change", "95% interval", "p"]]
        rows[0] += ["Control", "Against it"]
        for name, x in self.metrics.items():
            scores = map(x.show, (x.start, x.cross_entropy, x.tuned))
            test = x.show(x.tuned - x.start, "+"), x.show_interval(x.interval), f"{x.p:.3f}"
            rows.append(
                [name, *scores, *test, x.show(x.control), x.show_interval(x.control_interval)]
            )
        filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
        return [list(row) for row in zip(*filled, strict=True)]

    @property
    def findings(self) -> list[str]:
        findings = []
        for name, x in self.metrics.items():
            if x.cross_entropy is not None and x.is_goal:
                first, then = x.cross_entropy - x.start, x.tuned - x.cross_entropy
                findings.append(
                    f"Of the change in {name}, {x.show(first, '+')} came of cross-entropy, and "
                    f"{x.show(then, '+')} of the rewards."
                )
            if x.floor and x.room_interval:
                room, kind = x.floor.room(x.tuned), "ceiling" if x.floor.is_ceiling else "floor"
                findings.append(
                    f"{name} {'keeps' if room >= 0 else 'misses'} its {kind} of "
                    f"{x.show(x.floor.value)} by {x.show(abs(room))} "
                    f"(95% interval of the room: {x.show_interval(x.room_interval)})."
                )
        return [
            *findings,
            f"Scores are on {self.inputs:,} test inputs, with beam {self.decoding['beam']:g}.",
        ]


def to_json(outcome: Outcome) -> bytes:
    fields = {"format_version": FORMAT_VERSION, **to_builtins(outcome)}
    return json.dumps(fields, indent=2).encode() + b"\n"


def read_outcome(path: Path) -> Outcome:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] <= FORMAT_VERSION:
            return convert(fields, Outcome)
    except (ValueError, ValidationError, KeyError, TypeError) as error:
        raise DorbError(f"{path} is damaged: {error}") from error
    raise DorbError(f"{path} is from a newer dorb_fairseq; upgrade to read it")


def to_lines(changes: Iterable[Change]) -> bytes:
    return msgspec.json.Encoder().encode_lines(changes)


def read_changes(path: Path) -> list[Change]:
    try:
        return msgspec.json.Decoder(Change).decode_lines(path.read_bytes())
    except msgspec.DecodeError as error:
        raise DorbError(f"{path} is damaged: {error}") from error
