"""Samples a batch, and works out what each sampled token earned.

Shapes: B inputs, P samples, T steps, N chosen tokens, V vocabulary entries.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.criterions.baseline import LearnedBaseline
from dorb_fairseq.criterions.config import ScstConfig, sample_count
from dorb_fairseq.criterions.overlap import Score, StartScore, in_background, in_turn
from dorb_fairseq.criterions.scorer import Scorer
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.budget import RolloutBudget
from dorb_fairseq.decoding.policy import Outputs, Policy
from dorb_fairseq.decoding.probes import recording_states
from dorb_fairseq.example import Example
from dorb_fairseq.objectives.advantages import (
    leave_one_out,
    rollout_advantages,
    rollout_points,
    rollout_values,
)


@dataclass
class Credit:
    """A batch's samples, and what each of their tokens earned."""

    examples: Sequence[Example]  # B of them
    samples: Outputs
    rewards: Tensor  # [P]
    baselines: Tensor  # [P]
    advantages: Tensor  # [P, T]
    prior_weights: Tensor | None = None  # [P, T]


class Explorer:
    def __init__(self, cfg: ScstConfig, stopwatch: Stopwatch) -> None:
        self._cfg, self._stopwatch = cfg, stopwatch
        self.baseline = LearnedBaseline()
        self.budget = RolloutBudget(cfg.rollout_max_tokens)

    def __call__(self, model: Any, policy: Policy, score: Scorer) -> tuple[Credit, Tensor]:
        """New samples, and the distributions [N, V] that they came from, with gradients."""
        count, kind = sample_count(self._cfg), self._cfg.advantage
        with self._stopwatch("sampling"):
            outputs = policy.sample(count, with_greedy=kind == "greedy")
        samples = policy.first_of_each(outputs, count)
        chosen = policy.is_chosen(samples)

        background = in_background(score, self._stopwatch)
        with background if policy.is_accelerated else nullcontext(in_turn(score)) as start_score:
            collect_scores = start_score(outputs)
            if kind == "rollout":  # before the decoder has a graph, to share the memory with it
                with self._stopwatch("rollouts"):
                    collect_values = self.start_rollouts(policy, samples, start_score)
            torch.clear_autocast_cache()  # or --amp reuses weights cast without a graph
            with recording_states(model, chosen, enabled=kind == "learned") as states:
                log_probs = policy.log_probs(samples)
            scores = collect_scores().view(policy.batch_size, -1)
            rewards = scores[:, :count].flatten()
            values = collect_values(rewards) if kind == "rollout" else None

        if values is not None:
            advantages = rollout_advantages(values, self._cfg.rollout_stride, chosen.size(1))
            return Credit(score.examples, samples, rewards, values[:, 0], advantages), log_probs
        if kind == "greedy":
            baselines = scores[:, count].repeat_interleave(count)[:, None]
        elif kind == "leave_one_out":
            baselines = leave_one_out(scores).view(-1, 1)
        elif kind == "shaped":  # the gains from step t to the end add up to R - R(prefix before t)
            baselines = _prefix_rewards(policy, samples, score)
        else:
            baselines = self.baseline(score.name, states[-1], chosen, rewards)
        is_given = chosen.cumsum(1) == 0  # a reference prefix or a language tag earns nothing
        advantages = (rewards[:, None] - baselines).where(~is_given, 0)
        means = (baselines * chosen).sum(1) / chosen.sum(1).clamp(min=1)
        return Credit(score.examples, samples, rewards, means, advantages), log_probs

    def start_rollouts(
        self, policy: Policy, samples: Outputs, start_score: StartScore
    ) -> Callable[[Tensor], Tensor]:
        """Gives a function from the samples' own rewards [P] to their values.

        Those are Q [P, *] of every stride-th prefix, from the empty one to the whole sample.
        """
        cfg = self._cfg
        points = rollout_points(policy.is_real(samples).sum(1), cfg.rollout_stride)
        # Given tokens leave Q as it is, so one point among them stands for those before it.
        first = (policy.is_chosen(samples).cumsum(1) == 0).sum(1, keepdim=True)
        first = first.minimum(policy.is_real(samples).sum(1, keepdim=True) - 1)
        first //= cfg.rollout_stride
        places = torch.arange(points.size(1), device=points.device)
        points &= places >= first

        rows, columns = points.nonzero().repeat_interleave(cfg.rollouts, dim=0).T
        chunks = policy.complete(samples, rows, columns * cfg.rollout_stride, self.budget)
        pending = [start_score(chunk) for chunk in chunks]

        def collect_values(rewards: Tensor) -> Tensor:
            outcomes = torch.cat([collect() for collect in pending]).view(-1, cfg.rollouts)
            return rollout_values(rewards, points, outcomes).gather(1, places.maximum(first))

        return collect_values


def _prefix_rewards(policy: Policy, samples: Outputs, score: Score) -> Tensor:
    """[P, T]: at each chosen step, the reward of the tokens before it. No tokens earn 0.

    Half a word is scored as it is spelled. Only the next token could tell that the word goes on,
    and a baseline that looks at that token biases its gradient.
    """
    wanted = policy.is_chosen(samples)
    wanted[:, 0] = False
    rows, lengths = wanted.nonzero().T
    is_kept = torch.arange(wanted.size(1), device=rows.device) < lengths[:, None]
    prefixes = Outputs(samples.inputs[rows], samples.tokens[rows].where(is_kept, policy.rules.pad))
    return torch.zeros(wanted.shape, device=rows.device).masked_scatter(wanted, score(prefixes))
