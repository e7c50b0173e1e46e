"""The terms that hold a model near its start, or near the meaning of its references."""

import logging
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dorb_fairseq.decoding.adapter import ModelAdapter, without_dropout
from dorb_fairseq.decoding.codec import Batch, TextCodec
from dorb_fairseq.decoding.policy import Policy
from dorb_fairseq.decoding.rescored import Rescored
from dorb_fairseq.objectives.divergence import output_divergence
from dorb_fairseq.objectives.prior import EmbeddingPrior, adaptive_weights, matching_beta, stretch
from dorb_fairseq.objectives.transport import transport_distance
from dorb_fairseq.training.config import TrainingConfig
from dorb_fairseq.training.cross_entropy import ScoredReferences
from dorb_fairseq.training.experience import Credit, Experience

logger = logging.getLogger(__name__)


class StartingModel:
    """The weights that the run started from: only trained ones, so with LoRA next to nothing."""

    def __init__(self) -> None:
        self._weights: list[Tensor] = []

    def freeze(self, model: Any) -> None:
        """The first call takes the copy, unless a checkpoint has supplied it."""
        trained = _trained(model)
        kept = self._weights or [weight.detach().clone() for weight in trained]
        self._weights = [start.to(weight) for start, weight in zip(kept, trained, strict=True)]

    def divergence(
        self, policy: Policy, experience: Experience, rescored: Rescored
    ) -> tuple[Tensor, Tensor]:
        """A loss with the gradient of KL(model || start), and that KL, summed over the samples."""
        model, samples = policy.model.module, experience.outputs
        self.freeze(model)
        self._exchange(model)
        try:
            with torch.no_grad(), without_dropout(model):
                before = policy.renewed().rescore(samples).whole()
        finally:
            self._exchange(model)
        chosen = experience.is_chosen.flatten(0, 1)
        return output_divergence(rescored.whole(), before, samples.tokens, chosen)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._weights = list(state["weights"])

    def _exchange(self, model: Any) -> None:
        """Swaps tensors and copies nothing, so a graph that was built before stays valid."""
        for index, weight in enumerate(_trained(model)):
            weight.data, self._weights[index] = self._weights[index], weight.data
        torch.clear_autocast_cache()  # or --amp would go on with casts of the other weights


class Prior:
    """The terms that read frozen embeddings: APDC's prior, and OTRL's transport distance.

    Each is summed over inputs, and averaged over an input's samples.
    """

    def __init__(self, cfg: TrainingConfig, codec: TextCodec) -> None:
        self._cfg, self._codec, self._pad = cfg, codec, codec.dictionary.pad()
        self.reads_references = cfg.prior != "none" and cfg.prior_context == "reference"
        self._embeddings: Tensor | None = None  # [V, D]
        self._prior: EmbeddingPrior | None = None

    def freeze(self, model: ModelAdapter) -> EmbeddingPrior:
        """The first call takes the embeddings, unless a checkpoint has supplied them."""
        if self._prior is None:
            if self._embeddings is None:
                self._embeddings = self._read_embeddings(model)
            self._prior = self._build(self._embeddings.to(next(model.module.parameters()).device))
            self._embeddings = self._prior.vectors  # one table is enough
        return self._prior

    def beta(self, experience: Experience, credit: Credit) -> Tensor | float:
        """The weight of the whole KL term."""
        if self._cfg.prior == "none":
            return 0.0
        if self._cfg.apdc_beta is not None:
            return self._cfg.apdc_beta
        return matching_beta(credit.advantages[experience.is_chosen])

    def weights(self, credit: Credit) -> Tensor:
        """[B, K, T]: how hard the prior pulls at each step of a sample."""
        alpha = self._cfg.apdc_alpha if self._cfg.prior == "adaptive" else 0.0
        return adaptive_weights(credit.advantages, alpha)

    def on_references(
        self,
        policy: Policy,
        batch: Batch,
        experience: Experience,
        credit: Credit,
        references: ScoredReferences,
    ) -> Tensor:
        """KL(prior || model) after each reference prefix, weighted as the samples' steps are."""
        targets = batch["target"][experience.outputs.inputs]  # [B * K, S]
        weights = stretch(
            self.weights(credit).flatten(0, 1),
            experience.is_real.sum(-1).flatten(),
            (targets != self._pad).sum(1),
            targets.size(1),
        )
        weights = weights.unflatten(0, credit.rewards.shape).mean(1)[references.steps]
        divergences = self.freeze(policy.model).divergence(references.scores, references.tokens)
        return (weights * divergences).sum()

    def on_samples(
        self,
        policy: Policy,
        batch: Batch,
        experience: Experience,
        credit: Credit,
        rescored: Rescored,
    ) -> Tensor:
        """The same for step t of the sample and token t of the reference, while both last."""
        chosen = experience.is_chosen
        missing = chosen.size(-1) - batch["target"].size(1)
        targets = F.pad(batch["target"], (0, missing), value=self._pad)
        targets = targets[:, None].expand_as(chosen)[chosen]  # [N]
        weights = self.weights(credit)[chosen] * (targets != self._pad) / chosen.size(1)
        return (weights * self.freeze(policy.model).divergence(rescored.whole(), targets)).sum()

    def transport(
        self, policy: Policy, batch: Batch, experience: Experience, rescored: Rescored
    ) -> Tensor:
        """The distance from expected embeddings to the reference's, times the reference's length.

        A token without a vector, on either side, has no mass.
        """
        prior, (inputs, tokens) = self.freeze(policy.model), experience.outputs
        targets = batch["target"][inputs]  # [B * K, S]
        with torch.autocast(tokens.device.type, enabled=False):
            outputs = prior.vectors[tokens]  # [B * K, T, D]; a forced token is certain
            expected = rescored.log_probs.exp() @ prior.vectors
            # Not `expected[rows]`, whose gradient a CPU's threads add up in any order.
            outputs[experience.is_chosen.flatten(0, 1)] = expected.index_select(0, rescored.rows)
            distances = transport_distance(
                outputs,
                prior.vectors[targets],
                experience.is_real.flatten(0, 1) & prior.has_vector[tokens],
                (targets != self._pad) & prior.has_vector[targets],
            )
        return (distances * (targets != self._pad).sum(1)).sum() / experience.samples_per_input

    def state_dict(self) -> dict[str, Any]:
        return {"source": self._cfg.prior_embeddings, "embeddings": self._embeddings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["source"] == self._cfg.prior_embeddings:
            self._embeddings = state["embeddings"]

    def _read_embeddings(self, model: ModelAdapter) -> Tensor:
        if (source := self._cfg.prior_embeddings) is None:
            return model.embeddings(len(self._codec.dictionary))
        from dorb_fairseq.embeddings import load_embeddings

        return torch.from_numpy(load_embeddings(source, self._codec.readable_pieces))

    def _build(self, embeddings: Tensor) -> EmbeddingPrior:
        cfg = self._cfg
        counts = torch.tensor(self._codec.dictionary.count, device=embeddings.device)
        prior = EmbeddingPrior(embeddings)
        if cfg.prior == "none":  # transport needs only the vectors
            covered = prior.has_vector.float().mean()
            logger.info("transport: vectors cover %.1f%% of the dictionary", 100 * covered)
            return prior
        if cfg.prior_temperature is None:
            prior.calibrate(counts, cfg.prior_reference_share)
        else:
            prior.temperature = cfg.prior_temperature
        logger.info("prior: %s", prior.describe(counts))
        if prior.reference_share(counts) < 0.5:
            logger.warning("so flat a prior can ruin the model; lower its temperature")
        if cfg.prior_context == "sample":
            logger.warning(
                "--prior-context sample pulls towards reference tokens that may not fit the "
                "sampled prefix, which can ruin the model"
            )
        return prior


def _trained(model: Any) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]
