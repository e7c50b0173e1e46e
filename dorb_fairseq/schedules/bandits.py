"""The DORB paper's two bandits, and Exp3 (Auer et al., 2002), of which they are made."""

import math
from statistics import fmean
from typing import Any

from dorb_fairseq.schedules.base import Round, Schedule, Settings


class Exp3:
    def __init__(self, arms: int, gamma: float) -> None:
        self._gamma = gamma
        self._log_weights = [0.0] * arms  # the weights themselves overflow in a long run

    def probabilities(self) -> list[float]:
        """p_i = (1 - gamma) w_i / sum(w) + gamma / K."""
        top = max(self._log_weights)
        weights = [math.exp(log_weight - top) for log_weight in self._log_weights]
        total = math.fsum(weights)
        return [(1 - self._gamma) * w / total + self._gamma / len(weights) for w in weights]

    def reward(self, arm: int, value: float) -> None:
        """w_a *= exp(gamma * r / (p_a * K)), for the arm last drawn and a reward from 0 to 1."""
        probabilities = self.probabilities()
        self._log_weights[arm] += self._gamma * value / (probabilities[arm] * len(probabilities))


class SingleBandit(Schedule):
    """SM-Bandit: one Exp3, rewarded with the mean of the scaled scores."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._bandit = Exp3(len(settings.arms), settings.gamma)

    def probabilities(self) -> list[float]:
        return self._bandit.probabilities()

    def observe(self, finished: Round) -> None:
        self._bandit.reward(finished.arm, fmean(finished.scaled.values()))


class HierarchicalBandit(Schedule):
    """HM-Bandit: one Exp3 for each metric, and a controller that picks the weakest metric's."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._children = {m: Exp3(len(settings.arms), settings.gamma) for m in settings.metrics}
        self._active = settings.metrics[0]
        self._queue = [*settings.metrics[1:], self._active]  # the longest wait first

    def probabilities(self) -> list[float]:
        return self._child_probabilities(self._active)

    def ends_round(self, update: int) -> bool:
        return super().ends_round(update) or self._ends_controller_round(update)

    def observe(self, finished: Round) -> None:
        self._teach_children(finished)
        if self._ends_controller_round(finished.update):
            # Ties are common at 0 and 1. They go to the front of the queue, so none starves.
            self._active = min(self._queue, key=finished.scaled.__getitem__)
            self._queue.remove(self._active)
            self._queue.append(self._active)

    def details(self) -> dict[str, Any]:
        children = {
            metric: dict(zip(self.settings.arms, self._child_probabilities(metric), strict=True))
            for metric in self.settings.metrics
        }
        return {"child": self._active, "children": children}

    def _child_probabilities(self, metric: str) -> list[float]:
        return self._children[metric].probabilities()

    def _teach_children(self, finished: Round) -> None:
        if super().ends_round(finished.update):
            self._children[self._active].reward(finished.arm, finished.scaled[self._active])

    def _ends_controller_round(self, update: int) -> bool:
        return update % self.settings.controller_round_length == 0
