"""A model's log-probabilities for given outputs, with gradients."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dorb_fairseq.decoding.transformer import is_plain_transformer


def next_token_scores(model: Any, net_input: Mapping[str, Any], wanted: Tensor) -> Tensor:
    """Float32 scores [N, V] at the N `wanted` steps [B, T]; their softmax is the distribution.

    It goes through the model's own `forward`, which distributed wrappers need to see.
    """
    if is_plain_transformer(model):
        # The output layer is half of the work, and half of a batch of samples is padding.
        projection = model.decoder.output_projection
        with projection.register_forward_pre_hook(lambda _, inputs: inputs[0][wanted]):
            return model(**net_input)[0].float()

    if hasattr(model.decoder, "stepper"):  # one of ours, which leaves out unwanted steps itself
        return model(**net_input, wanted=wanted)[0].float()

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


def recomputes_activations(model: nn.Module) -> bool:
    """Whether `--checkpoint-activations` will run layers again during the backward pass."""
    return any(hasattr(module, "precheckpoint_forward") for module in model.modules())


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Makes the model deterministic, so that outputs are re-scored as they were sampled."""
    modes = {module: module.training for module in model.modules()}
    rnns = {module: module.dropout for module in modes if isinstance(module, nn.RNNBase)}
    model.eval()
    for rnn in rnns:  # cuDNN has no backward pass for an RNN in eval mode
        rnn.training, rnn.dropout = modes[rnn], 0.0
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for rnn, dropout in rnns.items():
            rnn.dropout = dropout
