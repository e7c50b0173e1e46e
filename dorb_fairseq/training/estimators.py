"""The values of --advantage: ways to turn rewards into an advantage for each sampled token.

A new one is a subclass of `Estimator` here, whose `name` becomes a value of the flag.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from dorb_fairseq.decoding.policy import Outputs, Policy
from dorb_fairseq.decoding.rescored import Rescored
from dorb_fairseq.objectives import advantages, regression
from dorb_fairseq.training import processes
from dorb_fairseq.training.experience import Credit, Experience

if TYPE_CHECKING:
    from dorb_fairseq.training.config import TrainingConfig

ESTIMATORS: dict[str, type["Estimator"]] = {}


class Estimator:
    """Asks for any outputs that it needs while an update collects, and gives credit afterwards."""

    flags: ClassVar[tuple[str, ...]] = ()  # those that mean nothing to the other estimators
    usual_samples = 1  # the default of --samples
    fewest_samples = 1
    wants_greedy = False  # each input's greedy output, which is decoded along with its samples
    wants_states = False  # the decoder's states [N, C] at the chosen steps
    is_shown = False  # whether the report draws the credit of each token
    phase = "sampling"  # under which `extra_outputs` is timed

    def __init_subclass__(cls, name: str) -> None:
        ESTIMATORS[name] = cls

    def __init__(self, cfg: "TrainingConfig") -> None:
        self.samples = cfg.samples or self.usual_samples

    def extra_outputs(self, policy: Policy, samples: Outputs) -> Iterable[Outputs]:
        """More outputs to score. They follow any greedy ones in `Experience.extra_rewards`."""
        return ()

    def baselines(
        self, experience: Experience, rewards: Tensor, extra: Tensor, rescored: Rescored
    ) -> Tensor:
        """[B, K, T] or [B, K, 1], to subtract from the samples' weighted `rewards` [B, K].

        A step's baseline must not depend on its token or on later ones, or the gradient is biased.
        """
        raise NotImplementedError

    def credit(
        self, experience: Experience, weights: Mapping[str, float], rescored: Rescored
    ) -> Credit:
        """An estimator that is no reward minus a baseline replaces this, and has no `baselines`."""
        rewards, extra = experience.weighted(weights)
        baselines, chosen = (
            self.baselines(experience, rewards, extra, rescored),
            experience.is_chosen,
        )
        is_given = chosen.cumsum(-1) == 0  # a reference prefix or a language tag earns nothing
        means = (baselines * chosen).sum(-1) / chosen.sum(-1).clamp(min=1)
        return Credit(rewards, means, (rewards[..., None] - baselines).where(~is_given, 0))

    def begin_update(self) -> None:
        """Called before each attempt at an update. One may overflow or run out of memory."""

    def finish_update(self) -> None:
        """Called in all processes together, once the weights have changed."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class SelfCritical(Estimator, name="greedy"):
    """SCST: against the reward of the input's greedy output."""

    wants_greedy = True

    def baselines(self, experience: Experience, rewards: Tensor, extra: Tensor, _: Any) -> Tensor:
        return extra[:, None, None]


class LeaveOneOut(Estimator, name="leave_one_out"):
    """Against the mean reward of the input's other samples."""

    usual_samples, fewest_samples = 4, 2

    def baselines(self, experience: Experience, rewards: Tensor, extra: Tensor, _: Any) -> Tensor:
        return advantages.leave_one_out(rewards)[..., None]


class Rollouts(Estimator, name="rollout"):
    """APDC: a token earns its change to Q, the mean reward of sampled endings of the prefix."""

    flags = ("rollouts", "rollout_stride")
    is_shown = True
    phase = "rollouts"

    def __init__(self, cfg: "TrainingConfig") -> None:
        super().__init__(cfg)
        self._rollouts, self._stride = cfg.rollouts, cfg.rollout_stride

    def extra_outputs(self, policy: Policy, samples: Outputs) -> Iterable[Outputs]:
        points, _ = self._points(policy.is_real(samples), policy.is_chosen(samples))
        rows, columns = points.nonzero().repeat_interleave(self._rollouts, dim=0).T
        return policy.complete(samples, rows, columns * self._stride)

    def credit(self, experience: Experience, weights: Mapping[str, float], _: Any) -> Credit:
        rewards, outcomes = experience.weighted(weights)
        is_real, is_chosen = experience.is_real.flatten(0, 1), experience.is_chosen.flatten(0, 1)
        points, measured_at = self._points(is_real, is_chosen)
        outcomes = outcomes.view(-1, self._rollouts)
        values = advantages.rollout_values(rewards.flatten(), points, outcomes)
        values = values.gather(1, measured_at)  # [B * K, J + 1], Q of every stride-th prefix
        changes = advantages.rollout_advantages(values, self._stride, is_real.size(1))
        return Credit(rewards, values[:, 0].view_as(rewards), changes.unflatten(0, rewards.shape))

    def _points(self, is_real: Tensor, is_chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Which stride-th prefixes get rollouts, and from which one each takes its Q: [*, J + 1].

        Given tokens cannot change Q, so the prefixes that hold only those share one set.
        """
        lengths = is_real.sum(1)
        points = advantages.rollout_points(lengths, self._stride)
        given = (is_chosen.cumsum(1) == 0).sum(1).minimum(lengths - 1)
        first = given[:, None] // self._stride
        places = torch.arange(points.size(1), device=points.device)
        return points & (places >= first), places.maximum(first)


class Shaped(Estimator, name="shaped"):
    """RL4NMT: against the reward of the prefix so far, so a token earns all gains from it on.

    Half a word is scored as it is spelled. Only the next token could tell that the word goes on,
    and a baseline must not look at that one.
    """

    def extra_outputs(self, policy: Policy, samples: Outputs) -> Iterable[Outputs]:
        rows, lengths = self._has_prefix(policy.is_chosen(samples)).nonzero().T
        is_kept = torch.arange(samples.tokens.size(1), device=rows.device) < lengths[:, None]
        yield Outputs(samples.inputs[rows], samples.tokens[rows].where(is_kept, policy.rules.pad))

    def baselines(self, experience: Experience, rewards: Tensor, extra: Tensor, _: Any) -> Tensor:
        steps = self._has_prefix(experience.is_chosen)
        return rewards.new_zeros(steps.shape).masked_scatter(steps, extra)

    def _has_prefix(self, is_chosen: Tensor) -> Tensor:
        """The chosen steps but the first, whose empty prefix earns 0."""
        return is_chosen & (torch.arange(is_chosen.size(-1), device=is_chosen.device) > 0)


class Learned(Estimator, name="learned"):
    """MIXER: against a linear regression from the decoder's state, one for each mix of rewards.

    It learns between updates, so it has never seen the samples that it judges, which would bias
    the gradient. It has no parameters for fairseq to load, optimise or reduce.
    """

    wants_states = True
    _DECAY = 0.9  # of earlier updates' samples, since the model moves on

    def __init__(self, cfg: "TrainingConfig") -> None:
        super().__init__(cfg)
        self._sums: dict[str, Tensor] = {}
        self._fits: dict[str, Tensor] = {}
        self._pending: dict[str, Tensor] = {}  # this process's sums in this update

    def baselines(
        self, experience: Experience, rewards: Tensor, _: Tensor, rescored: Any
    ) -> Tensor:
        states = rescored.states  # [N, C]
        name, chosen = ",".join(sorted(experience.reward_names)), experience.is_chosen
        owners = chosen.nonzero(as_tuple=True)[:2]  # the input and sample of each of the N steps
        is_scored = experience.summary.counts.any(1)  # [B], false where no reward applies
        # A resumed run has other filler batches, so learning from them would change its course.
        if is_scored[owners[0]].any() and not experience.is_filler:
            # A sample's steps share one reward, so together they count as one observation.
            shares = is_scored[owners[0]] / chosen.sum(-1)[owners]
            sums = regression.moments(states, rewards[owners], shares)
            self._pending[name] = self._pending.get(name, 0) + sums.cpu()

        if name not in self._sums:  # nothing is learned yet, so take the batch's other samples
            row = rewards.view(1, -1)
            others = advantages.leave_one_out(row) if row.numel() > 1 else 0 * row
            return others.view(*rewards.shape, 1) * is_scored[:, None, None]
        if name not in self._fits:
            self._fits[name] = regression.fit(self._sums[name].to(states.device))
        predicted = regression.predict(self._fits[name], states)
        return (
            rewards.new_zeros(chosen.shape).masked_scatter(chosen, predicted)
            * is_scored[:, None, None]
        )

    def begin_update(self) -> None:
        self._pending = {}

    def finish_update(self) -> None:
        parts = processes.gather(self._pending)  # so all add the same sums in the same order
        for name in dict.fromkeys(name for part in parts for name in part):
            new = torch.stack([part[name] for part in parts if name in part]).sum(0)
            self._sums[name] = self._DECAY * self._sums.get(name, 0) + new
        self._fits, self._pending = {}, {}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._sums)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums, self._fits = {name: sums.cpu() for name, sums in state.items()}, {}


class MinimumRisk(Estimator, name="minimum_risk"):
    """MRT: the expected reward of an input's distinct samples, scored as beam search scores them.

    The derivative by a token's log-probability serves as that token's advantage, so the policy
    gradient is the gradient of this expectation.
    """

    usual_samples, fewest_samples = 8, 2

    def credit(
        self, experience: Experience, weights: Mapping[str, float], rescored: Rescored
    ) -> Credit:
        rewards, _ = experience.weighted(weights)
        tokens, chosen = experience.tokens, experience.is_chosen
        steps = rewards.new_zeros(chosen.shape)
        steps = steps.masked_scatter(chosen, rescored.of(tokens[chosen]).detach()).requires_grad_()
        is_repeat = (tokens[:, :, None] == tokens[:, None]).all(-1).tril(-1).any(-1)
        scores = (steps * chosen).sum(-1) / experience.is_real.sum(-1)
        expected = advantages.expected_reward(scores, rewards, ~is_repeat)
        (slopes,) = torch.autograd.grad(expected, steps)
        means = rewards.mean(1, keepdim=True).expand_as(rewards)
        return Credit(rewards, means, self.samples * slopes)  # the update divides by K
