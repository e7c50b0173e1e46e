"""The tuned path: one piece of code that decodes and re-scores any Transformer that we know."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from dorb_fairseq.decoding.transformer.layout import Layout
from dorb_fairseq.decoding.transformer.packed import packed_scores
from dorb_fairseq.decoding.transformer.prompted import PromptLayout, PromptStepper
from dorb_fairseq.decoding.transformer.stepper import TransformerStepper
from dorb_fairseq.decoding.tree import Stepper

AnyLayout = Layout | PromptLayout


def stepper_of(layout: AnyLayout) -> Stepper:
    return PromptStepper(layout) if isinstance(layout, PromptLayout) else TransformerStepper(layout)


def tree_scorer_of(layout: AnyLayout) -> Callable[..., Tensor]:
    return (
        layout.tree_scores if isinstance(layout, PromptLayout) else partial(packed_scores, layout)
    )
