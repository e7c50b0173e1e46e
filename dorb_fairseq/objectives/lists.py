"""Losses over each input's list of K samples. Scores, rewards and masks are all [B, K]."""

import torch
from torch import Tensor

_SHARPNESS = 5.0  # mean log-probabilities differ little, and would weigh all samples alike
_MARGIN = 0.001  # for each rank between two samples, as in BRIO (Liu et al., 2022)


def risk(scores: Tensor, rewards: Tensor, is_listed: Tensor) -> Tensor:
    """Minus the expected reward under a softmax of the scores (Shen et al., 2016), summed."""
    shares = (_SHARPNESS * scores).masked_fill(~is_listed, -torch.inf).softmax(-1)
    return -(shares * rewards).sum()


def ranking_loss(scores: Tensor, rewards: Tensor, is_listed: Tensor) -> Tensor:
    """The hinge loss of the pairs whose rewards differ: a mean for each input, summed."""
    is_pair = is_listed[:, :, None] & is_listed[:, None]
    is_better = is_pair & (rewards[:, :, None] > rewards[:, None])  # [B, K, K]: row over column
    ranks = is_better.sum(1)  # how many are better
    margins = _MARGIN * (ranks[:, None] - ranks[:, :, None])
    hinges = (scores[:, None] - scores[:, :, None] + margins).relu() * is_better
    return (hinges.sum((1, 2)) / is_better.sum((1, 2)).clamp(min=1)).sum()
