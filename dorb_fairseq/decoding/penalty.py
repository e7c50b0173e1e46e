"""Gives fairseq's own criteria a decoder's `penalty`, such as the coverage loss."""

from typing import Any


def with_decoder_penalty(criterion: Any) -> Any:
    if not getattr(criterion, "adds_decoder_penalty", False):  # as ours do
        criterion.register_forward_hook(_add_penalty)
    return criterion


def _add_penalty(criterion: Any, arguments: tuple[Any, ...], result: Any) -> Any:
    penalty = getattr(arguments[0].decoder, "penalty", None)
    if penalty is None:
        return result
    loss, size, logged = result
    return loss + penalty, size, logged | {"loss": logged["loss"] + penalty.detach()}
