"""The two terms that hold a model near its references' meaning: the prior, and transport.

Shapes: B inputs, P samples, T steps, S reference steps, N chosen tokens, V vocabulary entries.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dorb_fairseq.criterions.references import Reading
from dorb_fairseq.decoding.policy import Outputs, Policy
from dorb_fairseq.objectives.prior import EmbeddingPrior, stretch
from dorb_fairseq.objectives.transport import transport_distance


class Anchors:
    """Each term is summed over inputs, and averaged over an input's samples."""

    def __init__(
        self, prior: EmbeddingPrior, policy: Policy, samples: Outputs, references: Tensor
    ) -> None:
        self._prior, self._samples, self._pad = prior, samples, policy.rules.pad
        self._real, self._chosen = policy.is_real(samples), policy.is_chosen(samples)
        self._count = len(samples.inputs) // policy.batch_size
        self._targets = references[samples.inputs]  # [P, S]
        self._target_lengths = (self._targets != self._pad).sum(1)

    def prior_on_reference(self, reading: Reading, weights: Tensor) -> Tensor:
        """KL(prior || model) after each reference prefix, with `weights` [P, T] from samples."""
        steps = self._targets.size(1)
        weights = stretch(weights, self._real.sum(1), self._target_lengths, steps)
        weights = weights.unflatten(0, (-1, self._count)).mean(1)[reading.steps]
        return (weights * self._prior.divergence(reading.scores, reading.tokens)).sum()

    def prior_on_sample(self, log_probs: Tensor, weights: Tensor) -> Tensor:
        """The same for step t of the sample and token t of the reference, while both last."""
        missing = self._chosen.size(1) - self._targets.size(1)
        targets = F.pad(self._targets, (0, missing), value=self._pad)[self._chosen]
        weights = weights[self._chosen] * (targets != self._pad) / self._count
        return (weights * self._prior.divergence(log_probs, targets)).sum()

    def transport(self, log_probs: Tensor) -> Tensor:
        """The distance from expected embeddings to the reference's, once for each of its tokens.

        A token without a vector, on either side, has no mass.
        """
        vectors, has_vector = self._prior.vectors, self._prior.has_vector
        tokens, targets = self._samples.tokens, self._targets
        with torch.autocast(tokens.device.type, enabled=False):
            outputs = vectors[tokens]  # [P, T, D]; a forced token is certain
            outputs[self._chosen] = log_probs.exp() @ vectors
            distances = transport_distance(
                outputs,
                vectors[targets],
                self._real & has_vector[tokens],
                (targets != self._pad) & has_vector[targets],
            )
        return (distances * self._target_lengths).sum() / self._count
