"""The one update that every criterion makes.

    loss = (1 - w) * policy gradient + w * cross-entropy + beta * weighted KL(prior || model)

Shapes: B inputs, P samples, T steps, N tokens without padding, V vocabulary entries.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from torch import Tensor

from dorb_fairseq.criterions.batches import Batch, BatchReader
from dorb_fairseq.criterions.config import ScstConfig, sample_count
from dorb_fairseq.criterions.prior_source import PriorSource
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.policy import Outputs, Policy
from dorb_fairseq.decoding.scoring import (
    next_token_scores,
    recomputes_activations,
    without_dropout,
)
from dorb_fairseq.example import Example
from dorb_fairseq.objectives.advantages import (
    leave_one_out,
    policy_gradient_loss,
    rollout_advantages,
    rollout_points,
    rollout_values,
)
from dorb_fairseq.objectives.prior import adaptive_weights, stretch
from dorb_fairseq.rewards import Reward

Score = Callable[[Outputs], Tensor]  # P outputs to P rewards
Sums = dict[str, Any]  # numbers that add up across batches and processes


@dataclass
class Credit:
    """A batch's samples, and what each of their tokens earned."""

    examples: Sequence[Example]  # B of them
    samples: Outputs
    rewards: Tensor  # [P]
    baselines: Tensor  # [P]
    advantages: Tensor  # [P, T]
    prior_weights: Tensor | None = None  # [P, T]


class Reading(NamedTuple):
    """The model's pass over the references."""

    steps: Tensor  # [B, T], true at the N tokens that count
    tokens: Tensor  # [N]
    log_probs: Tensor  # [N, V]
    penalty: Tensor | None  # the model's own addition to cross-entropy, such as a coverage loss


class Update:
    def __init__(self, cfg: ScstConfig, reader: BatchReader) -> None:
        self._cfg, self._reader = cfg, reader
        self._pad, self._count = reader.dictionary.pad(), sample_count(cfg)
        self.prior = PriorSource(cfg, reader)
        self.stopwatch = Stopwatch()
        self.last_credit: Credit | None = None  # kept for the report, where tokens differ

    def __call__(
        self, model: Any, batch: Batch, rewards: Mapping[Reward, float], generator: torch.Generator
    ) -> tuple[Tensor, Sums]:
        """The loss summed over the batch, for the weighted sum of `rewards`."""
        cfg = self._cfg
        if recomputes_activations(model):
            model.eval()  # until after the backward pass, which must repeat the forward one

        with without_dropout(model):
            with self.stopwatch("sampling"):
                policy = self._reader.policy(model, batch, generator)
                credit = self._explore(policy, self._reader.examples(batch), rewards)
            samples = credit.samples
            torch.clear_autocast_cache()  # or --amp reuses weights cast without a graph
            log_probs = policy.log_probs(samples)
        chosen, lengths = policy.is_chosen(samples), policy.is_real(samples).sum(1)
        rl_loss = policy_gradient_loss(log_probs, samples.tokens[chosen], credit.advantages[chosen])
        rl_loss = rl_loss / self._count
        loss = (1 - cfg.mle_weight) * rl_loss
        sums: Sums = {
            "rl_loss": rl_loss.detach(),
            "samples": len(lengths),
            "sample_reward": credit.rewards.sum(),
            "baseline": credit.baselines.sum(),
            "advantage": (credit.rewards - credit.baselines).sum(),
            "sample_len": lengths.sum(),
            "unfinished": policy.is_cut(samples).sum(),
        }

        prior_on_reference = cfg.prior != "none" and cfg.prior_context == "reference"
        if cfg.mle_weight or prior_on_reference:
            reference = self.read_references(model, batch)
            mle_loss, mle_sums = self.cross_entropy(reference)
            loss = loss + cfg.mle_weight * mle_loss
            sums |= mle_sums

        if cfg.prior != "none":
            alpha = cfg.apdc_alpha if cfg.prior == "adaptive" else 0.0
            credit.prior_weights = weights = adaptive_weights(credit.advantages, alpha)
            targets = batch["target"][samples.inputs]  # [P, *]
            if prior_on_reference:
                weights = stretch(weights, lengths, (targets != self._pad).sum(1), targets.size(1))
                weights = weights.unflatten(0, (-1, self._count)).mean(1)[reference.steps]
                log_probs, targets = reference.log_probs, reference.tokens
            else:  # step t of the sample against token t of the reference, while both last
                targets = F.pad(targets, (0, chosen.size(1) - targets.size(1)), value=self._pad)
                targets = targets[chosen]
                weights = weights[chosen] * (targets != self._pad) / self._count
            prior_loss = (weights * self.prior.get(model).divergence(log_probs, targets)).sum()
            loss = loss + cfg.apdc_beta * prior_loss
            sums["prior_kl"] = prior_loss.detach()

        if cfg.advantage == "rollout":
            self.last_credit = credit
        return loss, sums

    def read_references(self, model: Any, batch: Batch) -> Reading:
        steps = batch["target"] != self._pad
        steps[:, : self._cfg.ignore_prefix_size] = False
        log_probs = next_token_scores(model, batch["net_input"], steps).log_softmax(-1)
        penalty = getattr(model.decoder, "penalty", None)
        return Reading(steps, batch["target"][steps], log_probs, penalty)

    def cross_entropy(self, reading: Reading) -> tuple[Tensor, Sums]:
        """As fairseq's `label_smoothed_cross_entropy`."""
        _, tokens, log_probs, penalty = reading
        loss, nll_loss = label_smoothed_nll_loss(log_probs, tokens, self._cfg.label_smoothing)
        sums = {"nll_loss": nll_loss.detach()}
        if self._cfg.report_accuracy:
            sums |= {"n_correct": (log_probs.argmax(-1) == tokens).sum(), "total": len(tokens)}
        return (loss if penalty is None else loss + penalty), sums

    def _explore(
        self, policy: Policy, examples: Sequence[Example], rewards: Mapping[Reward, float]
    ) -> Credit:
        def score(outputs: Outputs) -> Tensor:
            # A user's reward may be a network, and must behave as it does in validation.
            no_autocast = torch.autocast(outputs.tokens.device.type, enabled=False)
            with self.stopwatch("rewards"), torch.no_grad(), no_autocast:
                return self._score(outputs, examples, rewards)

        count, kind = self._count, self._cfg.advantage
        outputs = policy.sample(count, with_greedy=kind == "greedy")
        scores = score(outputs).view(policy.batch_size, -1)
        samples = policy.first_of_each(outputs, count)
        earned, steps = scores[:, :count].flatten(), samples.tokens.size(1)

        if kind == "rollout":
            with self.stopwatch("rollouts"):
                values = self.estimate_values(policy, samples, earned, score)
            advantages = rollout_advantages(values, self._cfg.rollout_stride, steps)
            return Credit(examples, samples, earned, values[:, 0], advantages)
        if kind == "greedy":
            baselines = scores[:, count].repeat_interleave(count)
        else:
            baselines = leave_one_out(scores).flatten()
        advantages = (earned - baselines)[:, None].expand(-1, steps)
        return Credit(examples, samples, earned, baselines, advantages)

    def estimate_values(
        self, policy: Policy, samples: Outputs, rewards: Tensor, score: Score
    ) -> Tensor:
        """Q [P, *] of every stride-th prefix, from the empty one to the whole sample."""
        cfg = self._cfg
        points = rollout_points(policy.is_real(samples).sum(1), cfg.rollout_stride)
        rows, columns = points.nonzero().repeat_interleave(cfg.rollouts, dim=0).T
        chunks = policy.complete(
            samples, rows, columns * cfg.rollout_stride, cfg.rollout_max_tokens
        )
        rollout_rewards = torch.cat([score(chunk) for chunk in chunks])
        return rollout_values(rewards, points, rollout_rewards.view(-1, cfg.rollouts))

    def _score(
        self, outputs: Outputs, examples: Sequence[Example], rewards: Mapping[Reward, float]
    ) -> Tensor:
        """Rollouts often agree, so each distinct output of an input is scored once."""
        distinct: dict[tuple[int, str], int] = {}
        keys = zip(outputs.inputs.tolist(), self._reader.pieces(outputs.tokens), strict=True)
        places = [distinct.setdefault(key, len(distinct)) for key in keys]
        texts = [self._reader.text(pieces, examples[row]) for row, pieces in distinct]
        own_examples = [examples[row] for row, _ in distinct]
        total = torch.zeros(len(texts))
        for reward, weight in rewards.items():
            total += weight * torch.tensor(reward(texts, own_examples))
        return total[places].to(outputs.tokens.device)
