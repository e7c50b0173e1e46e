"""Chooses the fastest way to run a model's decoder that is still exact."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dorb_fairseq.decoding.generic import GenericStepper
from dorb_fairseq.decoding.transformer.layout import Layout
from dorb_fairseq.decoding.transformer.stock import is_plain_transformer, transformer_layout
from dorb_fairseq.decoding.tree import Stepper


def layout_maker(model: Any, max_steps: int) -> Callable[[Any], Layout] | None:
    """From an encoded batch to its `Layout`, for a Transformer that we know."""
    if is_plain_transformer(model):
        return partial(transformer_layout, model.decoder, max_steps=max_steps)
    return getattr(model.decoder, "layout", None)


def other_stepper(model: Any, encoded: Any, tuned: bool) -> Stepper:
    """The model's own if it has one, or else one that goes the way of beam search."""
    decoder = model.decoder
    if hasattr(decoder, "stepper") and (tuned or getattr(decoder, "has_tuned_beam_search", False)):
        return decoder.stepper(encoded)
    return GenericStepper(model, encoded)
