"""Which tokens an output may have where. Sampling and re-scoring share these rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class OutputForm(NamedTuple):
    """The tokens that all of a task's outputs share."""

    start: int  # the decoder's first input
    opening: Sequence[int]  # BOS or a language tag, if any
    stop: int


@dataclass(frozen=True)
class OutputRules:
    pad: int
    stop: int
    start: Tensor  # [B], the decoder's first input
    forced: Tensor  # [B, T], the token that a step must take, or `pad` where it is free

    @classmethod
    def from_references(
        cls,
        start: Tensor,
        references: Tensor,
        limits: Tensor,
        pad: int,
        controls: Tensor,
        given: Tensor | int = 0,
    ) -> "OutputRules":
        """Makes outputs open and close as the task's own references [B, *] do.

        Leading `controls` (BOS, a language tag) and the first `given` [B] tokens are forced, and
        so is the closing token once an output has `limits` [B] other tokens.
        """
        stop = int(references[0][references[0] != pad][-1])
        forced = references.new_full((len(references), int(limits.max()) + 1), pad)
        opening = references[:, : forced.size(1)]
        is_control = torch.isin(opening, controls).cumprod(1).bool()
        is_given = (torch.arange(opening.size(1), device=opening.device)[:, None] < given).T
        forced[:, : opening.size(1)] = opening.where(is_control | is_given, pad)
        forced.scatter_(1, limits[:, None], stop)
        return cls(pad, stop, start, forced)

    @classmethod
    def from_form(cls, form: OutputForm, limits: Tensor, pad: int) -> "OutputRules":
        """The same for inputs without references."""
        forced = limits.new_full((len(limits), int(limits.max()) + 1), pad)
        opening = form.opening[: forced.size(1)]
        forced[:, : len(opening)] = limits.new_tensor(opening)
        forced.scatter_(1, limits[:, None], form.stop)
        return cls(pad, form.stop, torch.full_like(limits, form.start), forced)

    def ban(self, scores: Tensor, is_first_step: Tensor | bool) -> None:
        """Bars what `fairseq-generate` does from `scores` [N, V]: padding, and an empty output."""
        scores[:, self.pad] = -torch.inf
        if isinstance(is_first_step, Tensor):
            scores[:, self.stop].masked_fill_(is_first_step, -torch.inf)
        elif is_first_step:
            scores[:, self.stop] = -torch.inf
