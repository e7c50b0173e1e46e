"""The model's pass over the references, their cross-entropy, and MIXER's share of them."""

from typing import Any, NamedTuple

import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from torch import Tensor

from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.decoding.scoring import next_token_scores
from dorb_fairseq.tasks.codec import Batch

Sums = dict[str, Any]  # numbers that add up across batches and processes


class Reading(NamedTuple):
    steps: Tensor  # [B, S], true at the N tokens that count
    tokens: Tensor  # [N]
    scores: Tensor  # [N, V]
    losses: Tensor  # [N], as in fairseq's `label_smoothed_cross_entropy`
    sums: Sums

    def prefix_loss(self, lengths: Tensor) -> Tensor:
        """The summed loss of each reference's first `lengths` [B] tokens."""
        in_prefix = torch.arange(self.steps.size(1), device=lengths.device) < lengths[:, None]
        return self.losses[in_prefix[self.steps]].sum()


def read_references(
    cfg: ScstConfig, model: Any, batch: Batch, pad: int, trains_losses: bool = True
) -> Reading:
    steps = batch["target"] != pad
    steps[:, : cfg.ignore_prefix_size] = False
    tokens = batch["target"][steps]
    scores = next_token_scores(model, batch["net_input"], steps)
    log_probs = (scores if trains_losses else scores.detach()).log_softmax(-1)
    losses, nll = label_smoothed_nll_loss(log_probs, tokens, cfg.label_smoothing, reduce=False)
    # The model's own addition, such as a coverage loss. It comes summed over the batch.
    if (penalty := getattr(model.decoder, "penalty", None)) is not None:
        losses = losses + penalty.float() / len(tokens)
    sums = {"nll_loss": nll.detach().sum()}
    if cfg.report_accuracy:
        sums |= {"n_correct": (log_probs.argmax(-1) == tokens).sum(), "total": len(tokens)}
    return Reading(steps, tokens, scores, losses, sums)


def prefix_lengths(cfg: ScstConfig, references: Tensor, pad: int, updates: int) -> Tensor:
    """[B]: how many tokens of its reference a sample is given, after so many `updates`."""
    lengths = (references != pad).sum(1)
    if not cfg.mixer_step:
        return torch.zeros_like(lengths)
    sampled = cfg.mixer_step * (1 + updates // cfg.mixer_interval)
    ends = lengths if cfg.mixer_length is None else torch.full_like(lengths, cfg.mixer_length)
    return (ends - sampled).minimum(lengths - 1).clamp(min=0)  # the model decides when to stop
