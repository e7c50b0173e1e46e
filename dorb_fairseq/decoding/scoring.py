"""A model's log-probabilities for given outputs, with gradients."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.decoding.transformer.stock import is_plain_transformer


def next_token_scores(model: Any, net_input: Mapping[str, Any], wanted: Tensor) -> Tensor:
    """Float32 scores [N, V] at the N `wanted` steps [B, T]; their softmax is the distribution.

    It goes through the model's own `forward`, which distributed wrappers need to see.
    """
    if getattr(model, "takes_wanted", False):  # ours leave out the other steps themselves
        return model(**net_input, wanted=wanted)[0].float()

    if is_plain_transformer(model):
        with projecting_only(model.decoder, wanted):
            return model(**net_input)[0].float()

    output = model(**net_input)
    adaptive = getattr(model.decoder, "adaptive_softmax", None)
    if adaptive is None:
        return model.get_normalized_probs(output, log_probs=True)[wanted].float()

    # fairseq's own version works in place, and so has no gradient.
    features = output[0][wanted]
    head = adaptive.head(features).float().log_softmax(-1)
    words, clusters = head.split([adaptive.cutoff[0], len(adaptive.tail)], dim=-1)
    tails = [
        tail(features).float().log_softmax(-1) + clusters[:, index, None]
        for index, tail in enumerate(adaptive.tail)
    ]
    return torch.cat([words, *tails], dim=-1)


@contextmanager
def projecting_only(decoder: Any, wanted: Tensor) -> Iterator[None]:
    """Shows the decoder's output layer only the N `wanted` steps [B, T], so it gives [N, V].

    That layer is half of the work, and half of a batch of samples is padding.
    """
    with decoder.output_projection.register_forward_pre_hook(lambda _, inputs: inputs[0][wanted]):
        yield


def as_forward_pass(model: Any, compute: Callable[[], Tensor]) -> Tensor:
    """Runs `compute` in place of the model's `forward`, for distributed wrappers to see it."""
    inner = model
    while "module" in inner._modules:
        inner = inner._modules["module"]
    inner.forward = lambda _: compute()
    try:
        return model(None)
    finally:
        del inner.forward
