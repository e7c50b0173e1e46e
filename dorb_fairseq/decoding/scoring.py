"""A model's log-probabilities for given outputs, with gradients, and its states and embeddings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dorb_fairseq.decoding.transformer import is_plain_transformer
from dorb_fairseq.errors import DorbError


def next_token_scores(model: Any, net_input: Mapping[str, Any], wanted: Tensor) -> Tensor:
    """Float32 scores [N, V] at the N `wanted` steps [B, T]; their softmax is the distribution.

    It goes through the model's own `forward`, which distributed wrappers need to see.
    """
    if is_plain_transformer(model) or getattr(model, "is_pretrained", False):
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


@contextmanager
def recording_states(model: Any, wanted: Tensor, enabled: bool = True) -> Iterator[list[Tensor]]:
    """Lists what each pass feeds its output layer at the N `wanted` steps: [N, C], detached."""
    states: list[Tensor] = []

    def record(features: Tensor) -> None:
        states.append((features[wanted] if features.dim() == 3 else features).detach())

    def record_and_project(features: Tensor, **kwargs: Any) -> Any:
        record(features)
        return project(features, **kwargs)

    decoder = model.decoder
    layer = getattr(decoder, "output_projection", None) or getattr(decoder, "fc3", None)  # fconv
    with ExitStack() as undo:
        if enabled and isinstance(layer, nn.Module):
            undo.enter_context(layer.register_forward_hook(lambda _, x, y: record(x[0])))
        elif enabled:  # fairseq's LSTM, and decoders with an adaptive softmax, have only a method
            project, decoder.output_layer = decoder.output_layer, record_and_project
            undo.callback(delattr, decoder, "output_layer")
        yield states
    if enabled and not states:
        raise DorbError(
            f"--advantage learned needs decoder states, but {type(decoder).__name__} passes them "
            "through neither output_projection nor output_layer; choose another --advantage"
        )


@torch.no_grad()
def check_states(model: Any, net_input: Mapping[str, Any]) -> None:
    """Refuses a decoder whose states cannot be recorded, which only a pass can show."""
    steps = torch.ones_like(net_input["prev_output_tokens"], dtype=torch.bool)
    with without_dropout(model), recording_states(model, steps):
        next_token_scores(model, net_input, steps)


@torch.no_grad()
def decoder_embeddings(model: Any, size: int) -> Tensor:
    """The input embeddings [V, D] of a dictionary of that `size`, on the CPU.

    Tokens that share one, such as the placeholders of copied words, get zeros: it says nothing
    about any of them.
    """
    if not hasattr(model.decoder, "embed_tokens"):
        raise DorbError("the model's decoder has no embed_tokens; pass --prior-embeddings")
    tokens = torch.arange(size, device=next(model.parameters()).device)
    table = model.decoder.embed_tokens(tokens[None])[0].float().cpu()
    _, kinds, counts = table.unique(dim=0, return_inverse=True, return_counts=True)
    return table.where(counts[kinds, None] == 1, 0)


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
