"""Reads a decoder's states, for the learned baseline, and its embeddings, for the prior."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dorb_fairseq.decoding.modes import without_dropout
from dorb_fairseq.decoding.scoring import next_token_scores
from dorb_fairseq.errors import DorbError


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
