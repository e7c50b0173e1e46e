"""Keeps a model's passes over the same outputs alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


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
