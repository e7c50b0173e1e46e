"""MIXER's baseline: the reward that a decoder state leads to, by linear regression."""

from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.criterions import ranks
from dorb_fairseq.objectives import regression
from dorb_fairseq.objectives.advantages import leave_one_out

_DECAY = 0.9  # of earlier updates' samples, since the model moves on


class LearnedBaseline:
    """One regressor for each reward, or mix of rewards, that a schedule puts in force.

    It learns between updates, so it has never seen the samples that it judges, which would bias
    the gradient. It has no parameters for fairseq to load, optimise or reduce.
    """

    def __init__(self) -> None:
        self.is_batch_filler = False  # fairseq's dummy batch differs once a run has resumed
        self._sums: dict[str, Tensor] = {}
        self._fits: dict[str, Tensor] = {}
        self._pending: dict[str, Tensor] = {}  # this process's sums in this update

    def __call__(self, name: str, states: Tensor, chosen: Tensor, rewards: Tensor) -> Tensor:
        """The baselines [P, T] of samples with `rewards` [P] and `states` [N, C] where `chosen`."""
        owners = chosen.nonzero()[:, 0]  # [N]
        if len(owners) and not self.is_batch_filler:
            # A sample's steps share one reward, so together they count as one observation.
            sums = regression.moments(states, rewards[owners], 1 / chosen.sum(1)[owners])
            self._pending[name] = self._pending.get(name, 0) + sums.cpu()

        if name not in self._sums:  # nothing learned yet, so take the batch's other samples
            others = leave_one_out(rewards[None])[0] if len(rewards) > 1 else 0 * rewards
            return others[:, None].expand(chosen.shape)
        if name not in self._fits:
            self._fits[name] = regression.fit(self._sums[name].to(states.device))
        predicted = regression.predict(self._fits[name], states)
        return rewards.new_zeros(chosen.shape).masked_scatter(chosen, predicted)

    def begin_update(self) -> None:
        """Forgets the samples of an update that overflowed or ran out of memory."""
        self._pending = {}

    def learn(self) -> None:
        """Takes in a finished update. Every process adds the same sums in the same order."""
        parts = ranks.gather(self._pending)
        for name in dict.fromkeys(name for part in parts for name in part):
            new = torch.stack([part[name] for part in parts if name in part]).sum(0)
            self._sums[name] = _DECAY * self._sums.get(name, 0) + new
        self._fits, self._pending = {}, {}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._sums)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums, self._fits = {name: sums.cpu() for name, sums in state.items()}, {}
