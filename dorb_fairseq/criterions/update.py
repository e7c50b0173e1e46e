"""The one update that every criterion makes.

    loss = (1 - w) * (policy gradient + cross-entropy of the given prefix) + w * cross-entropy
           + beta * weighted KL(prior || model) + lambda * transport distance
           + kappa * KL(model || starting model)

Shapes: B inputs, P samples, T steps, N chosen tokens, V vocabulary entries.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.criterions.anchors import Anchors
from dorb_fairseq.criterions.config import ScstConfig, needs_embeddings, sample_count
from dorb_fairseq.criterions.credit import Credit, Explorer
from dorb_fairseq.criterions.prior_source import PriorSource
from dorb_fairseq.criterions.references import Sums, prefix_lengths, read_references
from dorb_fairseq.criterions.scorer import Scorer
from dorb_fairseq.criterions.starting_model import StartingModel
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.decoding.modes import recomputes_activations, without_dropout
from dorb_fairseq.decoding.policy import Policy, Sampler
from dorb_fairseq.objectives.advantages import policy_gradient_loss
from dorb_fairseq.objectives.divergence import output_divergence
from dorb_fairseq.objectives.prior import adaptive_weights
from dorb_fairseq.rewards import Reward


class Update:
    def __init__(self, cfg: ScstConfig, sampler: Sampler) -> None:
        self._sampler, reader = sampler, sampler.codec
        self._cfg, self._reader = cfg, reader
        self.prior = PriorSource(cfg, reader)
        self.start = StartingModel()
        self.stopwatch = Stopwatch()
        self.explorer = Explorer(cfg, self.stopwatch)
        self.last_credit: Credit | None = None  # kept for the report, which shows rollouts'

    def freeze_start(self, model: Any) -> None:
        """Takes what the run keeps of its starting model, unless a checkpoint has supplied it."""
        if needs_embeddings(self._cfg):
            self.prior.get(model)
        if self._cfg.kl_weight:
            self.start.freeze(model)

    def state_dict(self) -> dict[str, Any]:
        return {
            "prior": self.prior.state_dict(),
            "baseline": self.explorer.baseline.state_dict(),
            "start": self.start.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.prior.load_state_dict(state["prior"])
        self.explorer.baseline.load_state_dict(state["baseline"])
        self.start.load_state_dict(state["start"])

    def __call__(
        self,
        model: Any,
        batch: Batch,
        rewards: Mapping[Reward, float],
        generator: torch.Generator,
        updates: int = 0,
    ) -> tuple[Tensor, Sums]:
        """The loss summed over the batch, for the weighted sum of `rewards`."""
        cfg, reader, pad = self._cfg, self._reader, self._reader.dictionary.pad()
        if recomputes_activations(model):
            model.eval()  # until after the backward pass, which must repeat the forward one

        given = prefix_lengths(cfg, batch["target"], pad, updates)  # [B]
        with without_dropout(model):
            with self.stopwatch("sampling"):
                policy = self._sampler.policy(model, batch, generator, given, for_gradients=True)
                score = Scorer(reader, reader.examples(batch), rewards, cfg, self.stopwatch)
            credit, log_probs = self.explorer(model, policy, score)
        samples, chosen = credit.samples, policy.is_chosen(credit.samples)
        rl_loss = policy_gradient_loss(log_probs, samples.tokens[chosen], credit.advantages[chosen])
        rl_loss = rl_loss / sample_count(cfg)
        loss = (1 - cfg.mle_weight) * rl_loss
        sums = {"rl_loss": rl_loss.detach(), **_describe(policy, credit)}

        if cfg.kl_weight:
            with self.start.in_place_of(model), without_dropout(model):
                start = self._sampler.policy(
                    model, batch, given=given, for_gradients=True
                )  # same path
                before = start.log_probs(samples)
            surrogate, divergence = output_divergence(log_probs, before, samples.tokens, chosen)
            loss = loss + cfg.kl_weight * surrogate / sample_count(cfg)
            sums["start_kl"] = divergence

        prior_on_reference = cfg.prior != "none" and cfg.prior_context == "reference"
        learns_references = bool(cfg.mle_weight or cfg.mixer_step)
        if learns_references or prior_on_reference:
            reading = read_references(cfg, model, batch, pad, learns_references)
            sums |= reading.sums
        if cfg.mle_weight:
            loss = loss + cfg.mle_weight * reading.losses.sum()
        if cfg.mixer_step:
            loss = loss + (1 - cfg.mle_weight) * reading.prefix_loss(given)
            sums["prefix_len"] = given.sum() * sample_count(cfg)

        if needs_embeddings(cfg):
            anchors = Anchors(self.prior.get(model), policy, samples, batch["target"])
        if cfg.prior != "none":
            alpha = cfg.apdc_alpha if cfg.prior == "adaptive" else 0.0
            credit.prior_weights = adaptive_weights(credit.advantages, alpha)
            if prior_on_reference:
                divergence = anchors.prior_on_reference(reading, credit.prior_weights)
            else:
                divergence = anchors.prior_on_sample(log_probs, credit.prior_weights)
            loss = loss + cfg.apdc_beta * divergence
            sums["prior_kl"] = divergence.detach()
        if cfg.transport_weight:
            distance = anchors.transport(log_probs)
            loss = loss + cfg.transport_weight * distance
            sums["transport"] = distance.detach()

        if cfg.advantage == "rollout":
            self.last_credit = credit
        return loss, sums


def _describe(policy: Policy, credit: Credit) -> Sums:
    return {
        "samples": len(credit.rewards),
        "sample_reward": credit.rewards.sum(),
        "baseline": credit.baselines.sum(),
        "advantage": (credit.rewards - credit.baselines).sum(),
        "sample_len": policy.is_real(credit.samples).sum(),
        "unfinished": policy.is_cut(credit.samples).sum(),
    }
