"""Splits the gradient's pass over several samples an input, so that it needs the memory of one.

Samples are drawn and given credit for the whole batch, so splitting changes only the rounding.
A decoder-only model's prompts are held throughout, as they would be for one sample.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from dorb_fairseq.decoding.policy import Policy
from dorb_fairseq.decoding.rescored import Rescored
from dorb_fairseq.training.experience import Credit, Experience

# Up to this size by `Policy.bytes_per_step`, nothing is split, since each part costs time.
# Where samples share prefixes, it takes far less in fact.
_SMALL_PASS_BYTES = 2**30


class Part(NamedTuple):
    """Some inputs with all their samples, or some samples of one input."""

    inputs: slice
    samples: slice
    steps: slice  # as many as its longest sample has

    def of_experience(self, whole: Experience) -> Experience:
        return replace(
            whole,
            examples=whole.examples[self.inputs],
            tokens=whole.tokens[self],
            is_real=whole.is_real[self],
            is_chosen=whole.is_chosen[self],
            is_cut=whole.is_cut[self[:2]],
            rewards=whole.rewards[self[:2]],
            extra_rewards=whole.extra_rewards[:0],  # only giving credit reads them
        )

    def of_credit(self, whole: Credit) -> Credit:
        return Credit(whole.rewards[self[:2]], whole.baselines[self[:2]], whole.advantages[self])


def split(policy: Policy, experience: Experience) -> list[Part]:
    """In the samples' order. It goes by sizes alone, so a repeated update is split alike."""
    lengths = experience.is_real.sum(-1).cpu()  # [B, K]
    held = lengths if policy.skips_padding else torch.full_like(lengths, int(lengths.max()))
    of_one_sample = int(held.sum()) / experience.samples_per_input
    limit = max(of_one_sample, _SMALL_PASS_BYTES / policy.bytes_per_step())
    return [
        Part(inputs, samples, slice(int(lengths[inputs, samples].max())))
        for inputs in _runs(held.sum(1).tolist(), limit)
        for samples in _runs(held[inputs].sum(0).tolist(), limit)  # one, unless an input is too big
    ]


class RescoredInParts:
    """What an estimator may read of a `Rescored`. That costs a pass, which keeps no graph."""

    def __init__(
        self, whole: Experience, parts: Sequence[Part], rescore: Callable[[Part], Rescored]
    ) -> None:
        self._whole, self._parts, self._rescore = whole, parts, rescore

    @torch.no_grad()
    def of(self, tokens: Tensor) -> Tensor:
        runs = tokens.split([int(self._whole.is_chosen[part].sum()) for part in self._parts])
        pairs = zip(self._parts, runs, strict=True)
        return torch.cat([self._rescore(part).of(own) for part, own in pairs])

    @property
    @torch.no_grad()
    def states(self) -> Tensor:
        return torch.cat([cast(Tensor, self._rescore(part).states) for part in self._parts])


def _runs(sizes: Sequence[int], limit: float) -> Iterator[slice]:
    """The longest runs whose sizes add up to the `limit` at most. A larger size stands alone."""
    first = total = 0
    for index, size in enumerate(sizes):
        if index and total + size > limit:
            yield slice(first, index)
            first, total = index, 0
        total += size
    yield slice(first, len(sizes))
