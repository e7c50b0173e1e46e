"""--keep: scores that must not end under a floor, and the multipliers that hold them there."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Reward
from dorb_fairseq.rewards.spec import split_list, take_option
from dorb_fairseq.verdict import Level

_FLOOR = re.compile(r"start(?P<change>[+-].+)?|(?P<level>.+)")

_FIRST = 1.0  # so a floor begins with the weight of all goals together
_LARGEST = 3.0  # beyond which the goals starve, and going part of the way back does better
_RATE = 10.0  # a round's change, per spread of shortfall. For BLEU that is about 0.4 a point.
_LARGEST_STEP = 0.5
# Of a multiplier, in a round. A few lucky rounds would otherwise take it to 0, and the goals alone
# break a floor faster than it can grow back.
_FASTEST_FADE = 0.1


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
    """Each floor's weight beside the goals: a Lagrange multiplier, stepped once a round."""

    def __init__(self, floors: Sequence[Floor]) -> None:
        self.values = {floor.reward.name: _FIRST for floor in floors}

    def mix(self, goals: Mapping[str, float]) -> dict[str, float]:
        """The goals' weights with the floors'. Their sum stays as it was."""
        weights, total = dict(goals), 1 + sum(self.values.values())
        of_goals = sum(map(abs, goals.values())) or 1
        for name, value in self.values.items():
            weights[name] = weights.get(name, 0) + value * of_goals
        return {name: weight / total for name, weight in weights.items()}

    def step(self, rooms: Mapping[str, float]) -> None:
        """A room is in spreads, and under 0 where the floor is broken."""
        for name, room in rooms.items():
            step = min(max(-_RATE * room, -_FASTEST_FADE * self.values[name]), _LARGEST_STEP)
            self.values[name] = min(self.values[name] + step, _LARGEST)

    def state_dict(self) -> dict[str, Any]:
        return {"values": dict(self.values)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.values = dict(state["values"])
