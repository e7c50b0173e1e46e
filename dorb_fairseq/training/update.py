"""The one update that every criterion makes: collect samples and their rewards, then learn.

loss = (1 - w) * (policy gradient + cross-entropy of MIXER's prefix) + w * cross-entropy
       + kappa * KL(model || starting model)
       + beta * weighted KL(prior || model) + lambda * transport distance
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from dorb_fairseq.decoding.adapter import ModelAdapter, without_dropout
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.decoding.policy import Policy, Sampler
from dorb_fairseq.decoding.rescored import Rescored
from dorb_fairseq.objectives.advantages import policy_gradient_loss
from dorb_fairseq.rewards.base import Reward, Shaping
from dorb_fairseq.training.collect import Scorer, collect
from dorb_fairseq.training.config import TrainingConfig, needs_embeddings
from dorb_fairseq.training.cross_entropy import CrossEntropy, Sums, prefix_lengths
from dorb_fairseq.training.estimators import ESTIMATORS
from dorb_fairseq.training.experience import Credit, Experience
from dorb_fairseq.training.exploration import Exploration
from dorb_fairseq.training.parts import Part, RescoredInParts, split
from dorb_fairseq.training.regularisers import Prior, StartingModel
from dorb_fairseq.training.scales import Scales
from dorb_fairseq.training.stopwatch import Stopwatch

Term = tuple[Tensor, Sums]  # some of the loss, and what to log of it
Backward = Callable[[Tensor], None]  # adds a loss's gradient to the weights', as the trainer would


class Update:
    """`__call__` collects, and `loss` learns from what was collected."""

    def __init__(
        self,
        cfg: TrainingConfig,
        sampler: Sampler,
        rewards: Mapping[str, Reward],
        cross_entropy: CrossEntropy,
    ) -> None:
        self.cfg, self._sampler, self._rewards = cfg, sampler, rewards
        self.typical: dict[str, list[float]] = {}  # each reward's mean statistics in validation
        self.cross_entropy = cross_entropy
        self.estimator = ESTIMATORS[str(cfg.advantage)](cfg)
        self.prior, self.start = Prior(cfg, sampler.codec), StartingModel()
        self.scales = Scales()
        self.exploration = Exploration(cfg.sample_temperature, self.scales)
        self.stopwatch = Stopwatch()
        self.latest: tuple[Experience, Credit] | None = None  # for the report

    @property
    def reads_samples(self) -> bool:
        """If not, the loss is cross-entropy alone."""
        return self.cfg.mle_weight < 1 or self.cfg.kl_weight > 0 or needs_embeddings(self.cfg)

    def __call__(
        self,
        model: Any,
        batch: Batch,
        weights: Mapping[str, float],
        generator: torch.Generator,
        updates: int = 0,
        backward: Backward | None = None,
    ) -> tuple[Tensor, Sums]:
        """The loss summed over the batch, and what to log. `weights` names the rewards to score."""
        if not self.reads_samples:
            references = self.cross_entropy(ModelAdapter(model), batch, is_trained=True)
            return references.losses.sum(), references.sums
        rewards = [self._rewards[name] for name in weights]
        scorer = Scorer(self._sampler.codec, rewards, self.shaping(), self.stopwatch)
        given = prefix_lengths(self.cfg, batch["target"], self.cross_entropy.pad, updates)  # [B]
        with without_dropout(model), self.stopwatch("sampling"):
            policy = self._sampler.policy(
                model,
                batch,
                generator,
                given,
                for_gradients=True,
                temperature=self.cfg.sample_temperature,
            )
            experience = collect(policy, batch, scorer, self.estimator)
        if not self.cfg.keep:
            return self.loss(policy, batch, experience, weights, given, backward)
        scaled = self.scales.standardise(weights, experience.summary)
        loss, sums = self.loss(policy, batch, experience, scaled, given, backward)
        if experience.is_filler:  # a resumed run has other ones, so nothing may learn from it
            return loss, sums
        self.scales.observe(weights, experience.summary)
        explored = self.exploration.loss(policy, experience, scorer, weights)
        return loss + (1 - self.cfg.mle_weight) * explored, sums

    def loss(
        self,
        policy: Policy,
        batch: Batch,
        experience: Experience,
        weights: Mapping[str, float],
        given: Tensor,
        backward: Backward | None = None,
    ) -> tuple[Tensor, Sums]:
        """With `backward`, a large pass is split, and only its last part is left to the caller."""
        if policy.model.recomputes_activations:
            policy.model.module.eval()  # until after the backward pass, which repeats the forward
        if backward and len(parts := split(policy, experience)) > 1:
            credit, terms = self._in_parts(
                policy, batch, experience, weights, given, parts, backward
            )
        else:
            rescored = self._rescore(policy, experience)
            credit = self.estimator.credit(experience, weights, rescored)
            beta = self.prior.beta(experience, credit)
            terms = [
                self._on_samples(policy, batch, experience, credit, rescored, beta),
                self._on_references(policy, batch, experience, credit, given, beta),
            ]
        self.latest = experience, credit
        sums = _describe(experience, credit)
        for _, own in terms:
            sums |= {name: sums.get(name, 0) + value for name, value in own.items()}
        return cast(Tensor, sum(loss for loss, _ in terms)), sums

    def begin_run(self, model: ModelAdapter, batch: Batch) -> None:
        """Once weights are loaded: freezes what the run keeps of them, and tries the model."""
        if needs_embeddings(self.cfg):
            self.prior.freeze(model)
        if self.cfg.kl_weight:
            self.start.freeze(model.module)
        if self.estimator.wants_states:  # only a pass can show that they cannot be recorded
            steps = torch.ones_like(batch["target"], dtype=torch.bool)
            with torch.no_grad(), without_dropout(model.module), model.recording_states(steps):
                model.scores(batch["net_input"], steps)

    def begin_update(self) -> None:
        """Before each attempt at an update. One may overflow or run out of memory."""
        for part in self._learners():
            part.begin_update()

    def finish_update(self) -> None:
        """In all processes together, once the weights have changed."""
        for part in self._learners():
            part.finish_update()

    def shaping(self) -> Shaping:
        cfg = self.cfg
        typical = self.typical if cfg.reward_level == "corpus" else {}
        return Shaping(cfg.bleu_smoothing == "add_one", cfg.bleu_reference_scale, typical)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"typical": self.typical}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.typical = state.get("typical", {})  # older runs have no corpus rewards

    def _parts(self) -> dict[str, Any]:
        parts = {"prior": self.prior, "baseline": self.estimator, "start": self.start}
        under_floors = {"scales": self.scales, "exploration": self.exploration}
        return parts | under_floors if self.cfg.keep else parts

    def _learners(self) -> list[Any]:
        return [self.estimator, *([self.scales, self.exploration] if self.cfg.keep else [])]

    def _in_parts(
        self,
        policy: Policy,
        batch: Batch,
        experience: Experience,
        weights: Mapping[str, float],
        given: Tensor,
        parts: Sequence[Part],
        backward: Backward,
    ) -> tuple[Credit, list[Term]]:
        """The references, then each part. All but the last have had their backward pass.

        Only the last goes through a distributed wrapper, which thus reduces gradients once, and
        sees the same passes in a process that splits as in one that does not.
        """

        def rescore(part: Part, is_last: bool = False) -> tuple[Policy, Experience, Rescored]:
            model = policy.model if is_last else policy.model.unwrapped
            torch.clear_autocast_cache()
            with without_dropout(model.module):
                own_policy = policy.for_inputs(part.inputs, model, is_last=is_last)
            own = part.of_experience(experience)
            return own_policy, own, self._rescore(own_policy, own)

        def on_samples(part: Part, is_last: bool = False) -> Term:
            own_policy, own, rescored = rescore(part, is_last)
            targets = {"target": batch["target"][part.inputs]}
            share = own.samples_per_input / experience.samples_per_input
            return self._on_samples(
                own_policy, targets, own, part.of_credit(credit), rescored, beta, share
            )

        def settled(term: Term) -> Term:
            loss, sums = term
            if loss.requires_grad:
                backward(0 * loss if experience.is_filler else loss)
            return loss.detach(), sums

        policy.release()
        in_parts = RescoredInParts(experience, parts, lambda part: rescore(part)[2])
        credit = self.estimator.credit(experience, weights, cast(Rescored, in_parts))
        beta = self.prior.beta(experience, credit)  # of the whole batch, for every part
        torch.clear_autocast_cache()
        return credit, [
            settled(self._on_references(policy, batch, experience, credit, given, beta)),
            *(settled(on_samples(part)) for part in parts[:-1]),
            on_samples(parts[-1], is_last=True),
        ]

    def _on_samples(
        self,
        policy: Policy,
        batch: Batch,
        experience: Experience,
        credit: Credit,
        rescored: Rescored,
        beta: Tensor | float,
        share: float = 1.0,
    ) -> Term:
        """The terms that read the samples' pass, which has this `share` of its inputs' samples."""
        cfg, chosen = self.cfg, experience.is_chosen
        count = experience.samples_per_input / share
        log_probs = rescored.of(experience.tokens[chosen])  # [N]
        rl_loss = policy_gradient_loss(log_probs, credit.advantages[chosen]) / count
        loss, sums = (1 - cfg.mle_weight) * rl_loss, {"rl_loss": rl_loss.detach()}
        if cfg.kl_weight:
            surrogate, sums["start_kl"] = self.start.divergence(policy, experience, rescored)
            loss = loss + cfg.kl_weight * surrogate / count
        if cfg.prior != "none" and not self.prior.reads_references:
            divergence = share * self.prior.on_samples(policy, batch, experience, credit, rescored)
            loss, sums["prior_kl"] = loss + beta * divergence, divergence.detach()
        if cfg.transport_weight:
            distance = share * self.prior.transport(policy, batch, experience, rescored)
            loss, sums["transport"] = loss + cfg.transport_weight * distance, distance.detach()
        return loss, sums

    def _on_references(
        self,
        policy: Policy,
        batch: Batch,
        experience: Experience,
        credit: Credit,
        given: Tensor,
        beta: Tensor | float,
    ) -> Term:
        """The terms that read the references' pass, if there are any."""
        cfg, loss = self.cfg, credit.rewards.new_zeros(())
        is_trained = bool(cfg.mle_weight or cfg.mixer_step)
        if not (is_trained or self.prior.reads_references):
            return loss, {}
        references = self.cross_entropy(policy.model.unwrapped, batch, is_trained)
        sums = dict(references.sums)
        if cfg.mle_weight:
            loss = loss + cfg.mle_weight * references.losses.sum()
        if cfg.mixer_step:
            loss = loss + (1 - cfg.mle_weight) * references.prefix_loss(given)
            sums["prefix_len"] = given.sum() * experience.samples_per_input
        if self.prior.reads_references:
            divergence = self.prior.on_references(policy, batch, experience, credit, references)
            loss, sums["prior_kl"] = loss + beta * divergence, divergence.detach()
        return loss, sums

    def _rescore(self, policy: Policy, experience: Experience) -> Rescored:
        torch.clear_autocast_cache()  # or --amp reuses weights that were cast without a graph
        with without_dropout(policy.model.module):
            return policy.rescore(experience.outputs, with_states=self.estimator.wants_states)


def _describe(experience: Experience, credit: Credit) -> Sums:
    return {
        "samples": credit.rewards.numel(),
        "sample_reward": credit.rewards.sum(),
        "baseline": credit.baselines.sum(),
        "advantage": (credit.rewards - credit.baselines).sum(),
        "sample_len": experience.is_real.sum(),
        "unfinished": experience.is_cut.sum(),
    }
