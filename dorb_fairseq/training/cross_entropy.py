"""The model's pass over the references, their cross-entropy, and MIXER's share of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dorb_fairseq.decoding.adapter import ModelAdapter, decoder_penalty
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.training.config import TrainingConfig

Sums = dict[str, Any]  # numbers for the log, which add up across batches and processes


class ScoredReferences(NamedTuple):
    steps: Tensor  # [B, S], true at the N tokens that count
    tokens: Tensor  # [N]
    scores: Tensor  # [N, V]
    losses: Tensor  # [N]
    sums: Sums

    def prefix_loss(self, lengths: Tensor) -> Tensor:
        """The summed loss of each reference's first `lengths` [B] tokens."""
        in_prefix = torch.arange(self.steps.size(1), device=lengths.device) < lengths[:, None]
        return self.losses[in_prefix[self.steps]].sum()


@dataclass(frozen=True)
class CrossEntropy:
    """Gives what fairseq's `label_smoothed_cross_entropy` does, for each token."""

    pad: int
    label_smoothing: float
    ignore_prefix_size: int
    report_accuracy: bool

    def __call__(self, model: ModelAdapter, batch: Batch, is_trained: bool) -> ScoredReferences:
        """Unless `is_trained`, only the scores have gradients, which saves memory."""
        steps = batch["target"] != self.pad
        steps[:, : self.ignore_prefix_size] = False
        tokens = batch["target"][steps]
        scores = model.scores(batch["net_input"], steps)
        log_probs = (scores if is_trained else scores.detach()).log_softmax(-1)
        losses = nll = -log_probs.gather(1, tokens[:, None])[:, 0]
        if smoothing := self.label_smoothing:
            share = smoothing / (log_probs.size(1) - 1)  # of each other token
            losses = (1 - smoothing - share) * nll - share * log_probs.sum(-1)
        if (penalty := decoder_penalty(model.module)) is not None:
            losses = losses + penalty.float() / len(tokens)
        sums: Sums = {"nll_loss": nll.detach().sum()}
        if self.report_accuracy:
            sums |= {"n_correct": (log_probs.argmax(-1) == tokens).sum(), "total": len(tokens)}
        return ScoredReferences(steps, tokens, scores, losses, sums)


def prefix_lengths(cfg: TrainingConfig, references: Tensor, pad: int, updates: int) -> Tensor:
    """[B]: how many tokens of its reference MIXER gives a sample, after so many `updates`."""
    lengths = (references != pad).sum(1)
    if not cfg.mixer_step:
        return torch.zeros_like(lengths)
    sampled = cfg.mixer_step * (1 + updates // cfg.mixer_interval)
    ends = lengths if cfg.mixer_length is None else torch.full_like(lengths, cfg.mixer_length)
    return (ends - sampled).minimum(lengths - 1).clamp(min=0)  # the model decides when to stop
