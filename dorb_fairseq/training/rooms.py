"""Measures, in each round, how far the present model is within the floors of --keep."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dorb_fairseq.rewards import Reward
from dorb_fairseq.training.floors import Floor
from dorb_fairseq.training.measured import Measured, spread
from dorb_fairseq.training.validation import ValidationSubset


class Room(NamedTuple):
    """Under 0 where a floor is broken."""

    printed: float  # on the scale of `dorb score`
    spreads: float


class Rooms:
    """Decodes a part of the judged inputs as a candidate would, and compares it with the start.

    Training helps greedy outputs more than those of beam search, so a round's own scores can show
    room under a floor that is broken by two BLEU. Parts take turns, so no one's luck lasts.
    """

    def __init__(
        self, floors: Sequence[Floor], judged: ValidationSubset, start: Measured, part_size: int
    ) -> None:
        """`start` is the starting model on all the `judged` inputs."""
        self._floors, self._start, self._parts = floors, start, judged.parts(part_size)

    def in_round(self, number: int) -> tuple[dict[str, Room], Measured]:
        """The room of each floor that applies to some of the part, and the part's scores."""
        rows, part = self._parts[number % len(self._parts)]
        rewards, rooms = [floor.reward for floor in self._floors], {}
        now, before = part.measure(rewards), self._start.of_rows(rows)
        start = self._start.printed(rewards)
        for floor in self._floors:
            reward, name = floor.reward, floor.reward.name
            if len(now.rows(reward)) and len(before.rows(reward)):
                change = now.printed([reward])[name] - before.printed([reward])[name]
                room = floor.level(start).room(start[name] + change)
                # At the start all outputs may have scored alike, as for a rule that was always met.
                unit = _printed_spread(reward, self._start) or _printed_spread(reward, now)
                rooms[name] = Room(room, room / unit if unit else float(np.sign(room)))
        return rooms, now


def _printed_spread(reward: Reward, measured: Measured) -> float:
    return spread(reward.reported_scores(measured.rows(reward)).tolist())
