"""The distributions that sampled tokens were drawn from, with gradients."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

_CACHED_SCORES = 2**17  # as many as a CPU core's cache holds, with a copy


class Rescored(NamedTuple):
    """For N chosen tokens. Equal prefixes share one of M rows."""

    scores: Tensor  # [M, V], in the model's precision. All that is made of them is in float32.
    temperature: float
    rows: Tensor  # [N]
    states: Tensor | None  # [N, C], what the decoder's output layer read, if that was asked for

    @property
    def log_probs(self) -> Tensor:
        """[M, V]."""
        return _cooled(self.scores, self.temperature).log_softmax(-1)

    def of(self, tokens: Tensor) -> Tensor:
        """The log-probabilities [N] of a token [N] at each step."""
        return _TokenLogProbs.apply(self.scores, self.temperature, self.rows, tokens)

    def whole(self) -> Tensor:
        """[N, V]. With one sample an input, that is `log_probs` itself, and a copy is large."""
        if self.rows.equal(torch.arange(len(self.scores), device=self.rows.device)):
            return self.log_probs
        return self.log_probs.index_select(0, self.rows)


class _TokenLogProbs(torch.autograd.Function):
    """Makes one tensor [M, V], the gradient. Autograd would make five, for a third of an update."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, temperature: float, rows: Tensor, tokens: Tensor) -> Any:
        tops = []  # each row's highest score, and its log-probability. `logsumexp` is slower.
        for chunk in _chunks(scores):
            cooled = _cooled(chunk, temperature)
            tops.append(torch.stack([cooled.amax(-1), cooled.log_softmax(-1).amax(-1)]))
        top, top_log_prob = torch.cat(tops, 1)[:, rows]
        log_probs = (_cooled(scores[rows, tokens], temperature) - top) + top_log_prob
        ctx.save_for_backward(scores, rows, tokens, log_probs)
        ctx.temperature = temperature
        return log_probs

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> Any:
        scores, rows, tokens, log_probs = ctx.saved_tensors
        weights = of_outputs[0] / ctx.temperature  # [N]
        totals = weights.new_zeros(len(scores)).index_add_(0, rows, weights)
        gradient = scores.new_empty(scores.shape)
        chunks = _chunks(scores)
        factors = (-totals[:, None]).split([len(chunk) for chunk in chunks])
        for chunk, factor, out in zip(chunks, factors, _chunks(gradient), strict=True):
            torch.mul(_cooled(chunk, ctx.temperature).softmax(-1), factor, out=out)
        # A likely token's two terms nearly cancel, so they meet before any rounding to 16 bits.
        cells, places = (rows * scores.size(1) + tokens).unique(return_inverse=True)
        drawn = weights.new_zeros(len(cells)).index_add_(0, places, weights)[places]
        gradient[rows, tokens] = (drawn - totals[rows] * log_probs.exp()).to(gradient.dtype)
        return gradient, None, None, None


def _cooled(scores: Tensor, temperature: float) -> Tensor:
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores if temperature == 1 else scores / temperature


def _chunks(scores: Tensor) -> tuple[Tensor, ...]:
    rows = max(_CACHED_SCORES // scores.size(1), 1) * torch.get_num_threads()
    return scores.split(rows) if scores.is_cpu else (scores,)
