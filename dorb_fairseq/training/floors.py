"""--keep: scores that must not end under a floor, and the multipliers that hold them there."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Reward
from dorb_fairseq.rewards.spec import split_list, take_option
from dorb_fairseq.training.measured import Measured, spread
from dorb_fairseq.verdict import Level

_FLOOR = re.compile(r"start(?P<change>[+-].+)?|(?P<level>.+)")

_FIRST = 1.0  # so a floor begins with the weight of all goals together
_LARGEST = 10.0
_RATE = 10.0  # a round's change, per spread of shortfall. For BLEU that is about 0.4 a point.
_LARGEST_STEP = 0.5


@dataclass(frozen=True)
class Floor:
    """On the scale that `dorb score` prints. Where lower is better, it is a ceiling."""

    reward: Reward
    amount: float
    is_from_start: bool

    @classmethod
    def parse(cls, reward: Reward, text: str) -> "Floor":
        """From `start`, `start-1.5`, `start+1.5` or a number."""
        found = _FLOOR.fullmatch("".join(text.lower().replace("−", "-").split()))
        try:
            amount = float(found["level"] or found["change"] or 0) if found else math.nan
        except ValueError:
            amount = math.nan
        if not (found and math.isfinite(amount)):
            raise DorbError(
                f"--keep {reward.name}: the floor {text!r} must be start, start-1.5 or a number"
            )
        return cls(reward, amount, found["level"] is None)

    def level(self, start_scores: Mapping[str, float]) -> Level:
        origin = start_scores[self.reward.name] if self.is_from_start else 0
        return Level(origin + self.amount, self.reward.is_lower_better)


def read_floors(keep: str | None, find: Callable[[str], Reward]) -> list[Floor]:
    """From the value of --keep. `find` gives the reward that a spec or a name stands for."""
    floors: list[Floor] = []
    for item in split_list(keep or ""):
        spec, levels = take_option(item, "floor")
        reward = find(spec)
        if len(levels) > 1 or any(floor.reward is reward for floor in floors):
            raise DorbError(f"--keep gives {reward.name} two floors")
        floors.append(Floor.parse(reward, *levels or ["start"]))
    if keep is not None and not floors:
        raise DorbError("--keep names no reward")
    return floors


class Multipliers:
    """Each floor's weight beside the goals: a Lagrange multiplier, stepped once a round.

    Floors hold for beam search, and rounds decode fewer inputs, greedily. So a floor's room is
    taken as its room at the start, plus the change that rounds have seen since.
    """

    def __init__(self, floors: Sequence[Floor]) -> None:
        self._floors = {floor.reward.name: floor for floor in floors}
        self.values = dict.fromkeys(self._floors, _FIRST)
        self.room_at_start = dict.fromkeys(self._floors, 0.0)  # until the start has been judged
        self._start: dict[str, float] = {}
        self._spreads: dict[str, float] = {}

    def mix(self, goals: Mapping[str, float]) -> dict[str, float]:
        """The goals' weights with the floors'. Their sum stays as it was."""
        weights, total = dict(goals), 1 + sum(self.values.values())
        of_goals = sum(map(abs, goals.values())) or 1
        for name, value in self.values.items():
            if value:
                weights[name] = weights.get(name, 0) + value * of_goals
        return {name: weight / total for name, weight in weights.items()}

    def start(self, measured: Measured) -> None:
        rewards = [floor.reward for floor in self._floors.values()]
        self._start = measured.printed(rewards)
        self._spreads = {reward.name: _printed_spread(reward, measured) for reward in rewards}

    def finish_round(self, measured: Measured) -> None:
        for name, floor in self._floors.items():
            change = measured.printed([floor.reward])[name] - self._start[name]
            room = self.room_at_start[name] + (-change if floor.reward.is_lower_better else change)
            # At the start all outputs may have scored alike, as for a rule that was always met.
            self._spreads[name] = self._spreads[name] or _printed_spread(floor.reward, measured)
            step = -_RATE * room / self._spreads[name] if self._spreads[name] else -np.sign(room)
            step = np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)
            self.values[name] = float(np.clip(self.values[name] + step, 0, _LARGEST))

    def state_dict(self) -> dict[str, Any]:
        return {"values": dict(self.values), "start": self._start, "spreads": dict(self._spreads)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.values, self._start = dict(state["values"]), dict(state["start"])
        self._spreads = dict(state["spreads"])


def _printed_spread(reward: Reward, measured: Measured) -> float:
    return spread(reward.reported_scores(measured.rows(reward)).tolist())
