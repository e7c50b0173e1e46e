"""What the encoders and decoders that fairseq sees have in common.

Both halves run one network of transformers, which the model owns.
"""

import inspect
from abc import abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from torch import Tensor

from dorb_fairseq.decoding.transformer import stepper_of
from dorb_fairseq.decoding.tree import Stepper
from dorb_fairseq.models.hf.precision import steer_autocast
from dorb_fairseq.pretrained import positions_of

IMPOSSIBLE = -1e4  # a score; finite, for label smoothing
_CACHE_NAMES = ("cache", "past_key_values")  # renamed within transformers 5


class Encoded(NamedTuple):
    states: Tensor  # [B, S, C], or a decoder-only model's prompts [B, S]
    padding: Tensor  # [B, S]
    rows: Tensor  # [N], the input of each output: beam search repeats and reorders only this


class _Half(torch.nn.Module):
    dictionary: Dictionary
    network: Any

    def attach(self, network: Any) -> None:
        vars(self)["network"] = network  # a submodule would be saved three times

    def max_positions(self) -> int:
        return positions_of(self.network.config)

    def in_vocabulary(self, tokens: Tensor) -> Tensor:
        """Replaces the tokens that only the tokenizer has, such as bart-large-cnn's <mask>."""
        size, unk = self.network.get_input_embeddings().num_embeddings, self.dictionary.unk()
        return tokens.masked_fill(tokens >= size, unk if unk < size else self.dictionary.eos())


class NetworkEncoder(_Half, FairseqEncoder):
    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> Encoded:
        steer_autocast(self.network.config, src_tokens.device.type)  # every pass starts here
        # fairseq pads on the left, which would shift the positions.
        padding, order = (src_tokens == self.dictionary.pad()).sort(dim=1, stable=True)
        states, padding = self.read(self.in_vocabulary(src_tokens.gather(1, order)), padding)
        return Encoded(states, padding, torch.arange(len(states), device=states.device))

    @abstractmethod
    def read(self, tokens: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        """The `states` and `padding` of `Encoded`, from sources [B, S] padded on the right."""

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        return encoder_out._replace(rows=encoder_out.rows[new_order])


class NetworkDecoder(_Half, FairseqIncrementalDecoder):
    opening: tuple[int, ...] = ()  # the tokens that every output starts with

    @property
    @abstractmethod
    def layout(self) -> Any:
        """Makes the layout for an encoded batch. None for a kind of model that has none."""

    @abstractmethod
    def stepper(self, encoded: Encoded) -> Stepper:
        """Through transformers' own cache, which each reordering copies."""

    @abstractmethod
    def logits(self, previous: Tensor, encoded: Encoded) -> Tensor:
        """From transformers' own pass. `previous` [B, T] opens with fairseq's EOS."""

    @property
    def output_projection(self) -> torch.nn.Module:
        return self.network.get_output_embeddings()

    @cached_property
    def argument_names(self) -> set[str]:
        return set(inspect.signature(self.network.forward).parameters)

    @property
    def cache_name(self) -> str:
        """That of the network's argument, if it takes a cache."""
        return next((name for name in _CACHE_NAMES if name in self.argument_names), "")

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(self.in_vocabulary(tokens))

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: Encoded,
        incremental_state: dict[str, Any] | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """Scores [B, T, V], or [B, 1, V] for the next step of beam search."""
        if incremental_state is not None:
            scores = self._continue(prev_output_tokens, encoder_out, incremental_state)[:, None]
        else:
            scores = self.as_scores(
                self.logits(self.in_vocabulary(prev_output_tokens), encoder_out)
            )
        return scores, {"attn": None}

    def as_scores(self, logits: Tensor) -> Tensor:
        """Pads or cuts them to the dictionary's size. T5 has spare rows that spell nothing."""
        missing = len(self.dictionary) - logits.size(-1)
        return F.pad(logits, (0, missing), value=IMPOSSIBLE) if missing else logits

    def reorder_incremental_state(self, incremental_state: dict[str, Any], order: Tensor) -> None:
        incremental_state["parents"] = order

    def _continue(self, tokens: Tensor, encoded: Encoded, state: dict[str, Any]) -> Tensor:
        if "stepper" not in state:
            stepper = stepper_of(self.layout(encoded)) if self.layout else self.stepper(encoded)
            state |= {"stepper": stepper, "parents": encoded.rows}
        scores = state["stepper"].extend(state.pop("parents", None), tokens[:, -1])
        if (step := tokens.size(1) - 1) < len(self.opening):
            scores = torch.full_like(scores, -torch.inf)
            scores[:, self.opening[step]] = 0
        return scores
