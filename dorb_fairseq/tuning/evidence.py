"""Scores the models' test outputs, and says whether the tuned one is better."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dorb_fairseq.evaluation.formatting import round_p_value
from dorb_fairseq.evaluation.metrics import Measurement, Metrics
from dorb_fairseq.evaluation.significance import Result, compare_systems
from dorb_fairseq.example import Example
from dorb_fairseq.outcome import Score
from dorb_fairseq.rewards.spec import parse_spec, split_list, take_option
from dorb_fairseq.training.floors import Floor, read_floors
from dorb_fairseq.verdict import Level

_RESAMPLES, _SEED = 1000, 1  # as `dorb compare`'s


class Kept(NamedTuple):
    """A floor without its reward, which may hold a large model."""

    spec: str
    amount: float
    is_from_start: bool

    @property
    def floor(self) -> str:
        return f"start{self.amount:+}" if self.is_from_start else str(self.amount)

    def after(self, start: float, taught: float, level: Level) -> float:
        """Its value after cross-entropy, whose gain is kept too. start+2 is asked only once."""
        if not self.is_from_start:
            return self.amount
        raised = min(taught, taught + self.amount, key=level.room)
        return max(start + self.amount, raised, key=level.room)


class Aims:
    """The goals and the floors, with the metrics that measure them."""

    def __init__(self, rewards: str, keep: str | None, lang: str) -> None:
        goals = split_list(rewards)
        kept = [take_option(item, "floor")[0] for item in split_list(keep or "")]
        specs = {_name(spec): spec for spec in kept} | {_name(spec): spec for spec in goals}
        others = [spec for name, spec in specs.items() if spec not in goals]
        self._metrics = metrics = Metrics(",".join(goals + others), None, lang)
        self.signs = {x: -1 if metrics.reward(x).is_lower_better else 1 for x in map(_name, goals)}
        floors = read_floors(keep, lambda spec: metrics.reward(_name(spec)))
        self.floors = {floor.reward.name: floor for floor in floors}
        self.kept = {
            name: Kept(spec, x.amount, x.is_from_start)
            for spec, (name, x) in zip(kept, self.floors.items(), strict=True)
        }
        self._names = list(dict.fromkeys([*self.signs, *self.floors]))

    def check(self, examples: Sequence[Example]) -> None:
        self._metrics.check_examples(examples)

    def measure(
        self, outputs: Mapping[str, Sequence[str]], examples: Sequence[Example]
    ) -> dict[str, Measurement]:
        """Equal outputs are scored once, so that no noisy reward tells a model from itself."""
        runs = list(map(tuple, outputs.values()))
        distinct = list(dict.fromkeys(runs))
        measured = self._metrics.measure(distinct, examples)
        places = list(map(distinct.index, runs))
        return {
            x: replace(measured[x], statistics=measured[x].statistics[places]) for x in self._names
        }

    def score(self, measurement: Measurement, models: Sequence[str]) -> Score:
        """`models` name its runs: start, tuned, and perhaps cross_entropy and control."""
        name, results = measurement.reward.name, _compare(measurement, models, "start")
        start, tuned = results["start"], results["tuned"]
        assert tuned.difference_interval is not None
        assert tuned.p_value is not None
        floor = self.floors.get(name)
        control = _compare(measurement, models, "control") if "control" in models else None
        return Score(
            start=start.mean,
            tuned=tuned.mean,
            interval=tuned.difference_interval,
            p=round_p_value(tuned.p_value),
            signature=measurement.signature,
            is_goal=name in self.signs,
            is_lower_better=measurement.reward.is_lower_better,
            floor=floor.level({name: start.mean}) if floor else None,
            room_interval=_room_interval(floor, start, tuned) if floor else None,
            cross_entropy=results["cross_entropy"].mean if "cross_entropy" in models else None,
            control=control["control"].mean if control else None,
            control_interval=control["tuned"].difference_interval if control else None,
        )


def is_improved(scores: Mapping[str, Score]) -> bool:
    found = scores.values()
    return any(x.has_gained for x in found) and not any(x.is_broken for x in found)


def _name(spec: str) -> str:
    return parse_spec(spec).logged_name


def _compare(measurement: Measurement, models: Sequence[str], baseline: str) -> dict[str, Result]:
    order = sorted(models, key=lambda name: name != baseline)
    statistics = measurement.statistics[list(map(models.index, order))]
    systems = dict.fromkeys(order, 1)
    return compare_systems(replace(measurement, statistics=statistics), systems, _RESAMPLES, _SEED)


def _room_interval(floor: Floor, start: Result, tuned: Result) -> tuple[float, float]:
    """A floor that moves with the start is tested in pairs, and a fixed one on its own."""
    level, ends = floor.level({floor.reward.name: start.mean}), tuned.interval
    if floor.is_from_start and tuned.difference_interval:
        ends = start.mean + tuned.difference_interval[0], start.mean + tuned.difference_interval[1]
    low, high = sorted(map(level.room, ends))
    return low, high
