"""What the rewards found in one model's validation outputs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dorb_fairseq.rewards import Reward


@dataclass(frozen=True)
class Measured:
    """One model's outputs for N inputs, as the rewards counted them."""

    statistics: dict[str, np.ndarray]  # [N, S] for each reward
    length: float  # mean tokens
    outputs: Sequence[str] = ()  # which version 0.1 did not keep

    def score(self, reward: Reward) -> float:
        """The corpus score on the reward's own scale, where higher is better."""
        return reward.corpus_score(self._totals(reward))

    def scores(self, rewards: Iterable[Reward]) -> dict[str, float]:
        return {reward.name: self.score(reward) for reward in rewards}

    def printed(self, rewards: Iterable[Reward]) -> dict[str, float]:
        """The corpus scores as `dorb score` prints them."""
        return {r.name: float(r.reported_scores(self._totals(r)[None])[0]) for r in rewards}

    def rows(self, reward: Reward) -> np.ndarray:
        """The statistics of the outputs that the reward applies to."""
        statistics = self.statistics[reward.name]
        return statistics[reward.applies(statistics)]

    def typical(self, rewards: Iterable[Reward]) -> dict[str, list[float]]:
        """The mean statistics of each reward that applies to some output."""
        return {x.name: rows.mean(0).tolist() for x in rewards if len(rows := self.rows(x))}

    def of_rows(self, rows: np.ndarray) -> "Measured":
        """Only for the scores of these inputs."""
        return Measured({name: x[rows] for name, x in self.statistics.items()}, math.nan)

    def _totals(self, reward: Reward) -> np.ndarray:
        return np.array([math.fsum(column) for column in self.statistics[reward.name].T.tolist()])


def spread(scores: Sequence[float]) -> float:
    """How far single outputs' scores differ: a unit that does not depend on the reward's own.

    The standard deviation alone is near 0 for a rule that is almost always met, or almost never.
    """
    return (
        max(float(np.std(scores)), (max(scores) - min(scores)) / 4) if len(set(scores)) > 1 else 0
    )
