"""Ranks a run's models by their rewards on validation data. The first one judged is the start."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import torch

from dorb_fairseq.evaluation.significance import paired_interval
from dorb_fairseq.example import Example
from dorb_fairseq.extremes import Extremes, Shift
from dorb_fairseq.training.measured import Measured, spread
from dorb_fairseq.training.reward_set import RewardSet
from dorb_fairseq.verdict import Candidate, Level, ModelId

# In units of a reward's spread. A reward that falls further is not made up for by the others.
_LARGEST_LOSS = 0.2


class Selection:
    def __init__(
        self, rewards: RewardSet, weights: Mapping[str, float], inputs: Sequence[Example] = ()
    ) -> None:
        """`weights` says how much each reward counts in `gain`."""
        self._rewards, self._inputs = rewards, inputs
        self._weights = {name: weight for name, weight in weights.items() if weight}
        self.candidates: dict[ModelId, Candidate] = {}
        self.kept = ModelId(0)  # the best
        self.best_score = -math.inf
        self._measured: dict[str, Measured] = {}  # of the start, the kept and the latest
        self._spreads: dict[str, float] = {}

    def gain(self, measured: Measured) -> float:
        """The rewards' mean change since the start, each in units of its own spread."""
        start = self._measured.get("start", measured)
        gains = {}
        for name in self._weights:
            reward = self._rewards.by_name[name]
            if not self._spreads.get(name):  # fixed once known, so that gains stay comparable
                rows = np.concatenate([start.rows(reward), measured.rows(reward)])
                self._spreads[name] = spread([reward.corpus_score(row) for row in rows])
            change = measured.score(reward) - start.score(reward)
            gains[name] = change / (self._spreads[name] or 1)
        if (worst := min(gains.values())) < -_LARGEST_LOSS:
            return worst
        return float(np.average(list(gains.values()), weights=list(self._weights.values())))

    def add(self, model: ModelId, measured: Measured, score: float) -> bool:
        """Whether this model is now the kept one. Within the floors, a higher score wins."""
        printed = measured.printed(self._rewards.by_name.values())
        candidate = Candidate(
            model.update, printed, measured.length, not model.is_raw, model.part_way
        )
        is_kept = not self._measured or (
            not self.broken(candidate)
            and (score > self.best_score or bool(self.broken(self.candidates[self.kept])))
        )
        if model == self.kept and not is_kept:  # it was trained and judged again, and did worse
            return False
        self.candidates[model] = candidate
        for cached in ("intervals", "extremes"):
            vars(self).pop(cached, None)
        self._measured.setdefault("start", measured)
        if model == max(self.candidates):
            self._measured["latest"] = measured
        if is_kept:
            self._measured["kept"], self.kept = measured, model
            self.best_score = -math.inf if math.isnan(score) else score
        return is_kept

    @property
    def start(self) -> Candidate:
        return self.candidates[min(self.candidates)]

    @property
    def measured_start(self) -> Measured:
        return self._measured["start"]

    @property
    def levels(self) -> dict[str, Level]:
        return {x.reward.name: x.level(self.start.scores) for x in self._rewards.floors}

    def broken(self, candidate: Candidate) -> set[str]:
        """The floors that it does not keep."""
        return {name for name, x in self.levels.items() if not x.room(candidate.scores[name]) >= 0}

    def forget_after(self, update: int) -> None:
        """For a run that has gone back there. The kept model is still on disk."""
        self.candidates = {
            model: x
            for model, x in self.candidates.items()
            if model.update <= update or model == self.kept
        }

    @property
    def is_start_kept(self) -> bool:
        return self.kept == min(self.candidates)

    @property
    def has_fallen_far(self) -> bool:
        return self.gain(self._measured["latest"]) < -_LARGEST_LOSS

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Of each score's change from the start to the model that is compared with it."""
        pair = self._measured["start"], self._compared
        return {
            name: paired_interval(reward, np.stack([x.statistics[name] for x in pair]))
            for name, reward in self._rewards.by_name.items()
        }

    @cached_property
    def extremes(self) -> dict[str, Extremes]:
        """Between the same two models."""
        pair, found = (self._measured["start"], self._compared), {}
        for name, reward in self._rewards.by_name.items():
            alone = [reward.reported_alone(x.statistics[name]).tolist() for x in pair]
            rows = zip(self._inputs, pair[0].outputs, pair[1].outputs, *alone, strict=False)
            shifts = (
                Shift(x.source, next(iter(x.references), ""), before, after, (old, new))
                for x, before, after, old, new in rows
            )
            found[name] = Extremes.of(shifts, reward.is_lower_better)
        return {name: x for name, x in found.items() if x.wins or x.losses}

    def clear_changes(self) -> tuple[list[str], list[str]]:
        """The rewards that got better by more than chance, and those that got worse."""
        start = self._measured["start"]
        better: list[str] = []
        worse: list[str] = []
        for name in self._weights:
            (low, high), reward = self.intervals[name], self._rewards.by_name[name]
            if low > 0 or high < 0:  # the interval's sign would mislead for TER
                has_risen = self._compared.score(reward) > start.score(reward)
                (better if has_risen else worse).append(name)
        return better, worse

    def state_dict(self) -> dict[str, Any]:
        return {
            "candidates": msgspec.to_builtins(list(self.candidates.values())),
            "kept": self.kept.update,
            **({} if self.kept.is_raw else {"is_average_kept": True}),
            **({} if self.kept.share == 1 else {"kept_share": self.kept.share}),
            "best_score": self.best_score,
            "spreads": dict(self._spreads),
            "measured": {
                role: (x.length, {name: torch.tensor(rows) for name, rows in x.statistics.items()})
                for role, x in self._measured.items()
            },
            "outputs": {role: list(x.outputs) for role, x in self._measured.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        candidates = msgspec.convert(state["candidates"], list[Candidate])
        self.candidates = {candidate.model: candidate for candidate in candidates}
        self.kept, self.best_score = kept_in(state), state["best_score"]
        self._spreads = dict(state["spreads"])
        self._measured = {
            role: Measured(
                {name: rows.cpu().numpy() for name, rows in statistics.items()},
                length,
                state.get("outputs", {}).get(role, ()),
            )
            for role, (length, statistics) in state["measured"].items()
        }

    @property
    def _compared(self) -> Measured:
        return self._measured["latest" if self.is_start_kept else "kept"]


def kept_in(state: Mapping[str, Any]) -> ModelId:
    """The best model, by a `Selection.state_dict`."""
    return ModelId(state["kept"], not state.get("is_average_kept"), state.get("kept_share", 1.0))
