"""The encoder and the decoder that fairseq sees. Both run one network, which the model owns."""

import inspect
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from torch import Tensor

from dorb_fairseq.decoding.transformer.layout import Layout, Linear
from dorb_fairseq.decoding.transformer.stepper import TransformerStepper
from dorb_fairseq.models.hf.layouts import LAYOUTS
from dorb_fairseq.models.hf.precision import steer_autocast

_NO_LIMIT = 100_000  # for a model with relative positions
_IMPOSSIBLE = -1e4  # finite, for label smoothing


class Encoded(NamedTuple):
    states: Tensor  # [B, S, C]
    padding: Tensor  # [B, S]
    rows: Tensor  # [N], the input of each output: beam search repeats and reorders only this


class _NetworkPart(torch.nn.Module):
    dictionary: Dictionary
    network: Any

    def attach(self, network: Any) -> None:
        vars(self)["network"] = network  # a submodule would be saved three times

    def max_positions(self) -> int:
        return getattr(self.network.config, "max_position_embeddings", _NO_LIMIT)

    def in_vocabulary(self, tokens: Tensor) -> Tensor:
        """Maps to <unk> the special tokens that only the tokenizer has, as in bart-large-cnn."""
        size = self.network.get_input_embeddings().num_embeddings
        return tokens.masked_fill(tokens >= size, self.dictionary.unk())


class Encoder(_NetworkPart, FairseqEncoder):
    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> Encoded:
        steer_autocast(self.network.config, src_tokens.device.type)  # every pass starts here
        # fairseq pads on the left, which would shift BART's positions.
        padding, order = (src_tokens == self.dictionary.pad()).sort(dim=1, stable=True)
        tokens = self.in_vocabulary(src_tokens.gather(1, order))
        states = self.network.get_encoder()(input_ids=tokens, attention_mask=(~padding).long())[0]
        return Encoded(states, padding, torch.arange(len(tokens), device=tokens.device))

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        return encoder_out._replace(rows=encoder_out.rows[new_order])


class Decoder(_NetworkPart, FairseqIncrementalDecoder):
    opening: tuple[int, ...] = ()  # the tokens that every output starts with

    @property
    def output_projection(self) -> torch.nn.Module:
        return self.network.get_output_embeddings()

    @property
    def layout(self) -> Any:
        """Makes the `Layout` for an encoded batch. None for a kind of model that has none."""
        return self._layout if self.network.config.model_type in LAYOUTS else None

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
            scores = self._continue(prev_output_tokens, encoder_out, incremental_state)
            return scores[:, None], {"attn": None}
        tokens = self.in_vocabulary(prev_output_tokens)
        tokens[:, 0] = self.network.config.decoder_start_token_id  # where fairseq has EOS
        output = self.run(tokens, encoder_out, use_cache=False)
        return self.resize(output.logits), {"attn": None}

    def run(self, tokens: Tensor, encoded: Encoded, **options: Any) -> Any:
        """transformers' own pass."""
        return self.network(
            encoder_outputs=(encoded.states.index_select(0, encoded.rows),),
            attention_mask=(~encoded.padding[encoded.rows]).long(),
            decoder_input_ids=tokens,
            **options,
        )

    def resize(self, scores: Tensor) -> Tensor:
        """Pads or cuts scores to the tokenizer's size. T5 has spare rows that spell nothing."""
        missing = len(self.dictionary) - scores.size(-1)
        return F.pad(scores, (0, missing), value=_IMPOSSIBLE) if missing else scores

    def stepper(self, encoded: Encoded) -> "CacheStepper":
        return CacheStepper(self, encoded)

    def reorder_incremental_state(self, incremental_state: dict[str, Any], order: Tensor) -> None:
        incremental_state["parents"] = order

    def _layout(self, encoded: Encoded) -> Layout:
        make = LAYOUTS[self.network.config.model_type]
        layout = make(self.network, encoded.states, encoded.padding, Linear(self.output_projection))
        embed, project = layout.embed, layout.project
        start = self.network.config.decoder_start_token_id
        layout.embed = lambda tokens, at: embed(
            self.in_vocabulary(tokens).masked_fill(at == 0, start), at
        )
        layout.project = lambda x: self.resize(project(x))
        return layout

    def _continue(self, tokens: Tensor, encoded: Encoded, state: dict[str, Any]) -> Tensor:
        if "stepper" not in state:
            stepper = TransformerStepper(self.layout(encoded)) if self.layout else None
            state |= {"stepper": stepper or self.stepper(encoded), "parents": encoded.rows}
        scores = state["stepper"].extend(state.pop("parents", None), tokens[:, -1])
        if (step := tokens.size(1) - 1) < len(self.opening):
            scores = torch.full_like(scores, -torch.inf)
            scores[:, self.opening[step]] = 0
        return scores


class CacheStepper:
    """For any encoder-decoder, through transformers' own cache, which each reordering copies."""

    def __init__(self, decoder: Decoder, encoded: Encoded) -> None:
        self._decoder, self._batch = decoder, encoded
        names = inspect.signature(decoder.network.forward).parameters
        self._cache_name = "cache" if "cache" in names else "past_key_values"  # renamed within 5.x
        self.restart()

    def restart(self, most_nodes: int = 0) -> None:
        inputs = torch.arange(len(self._batch.states), device=self._batch.states.device)
        self._encoded = self._batch._replace(rows=inputs)
        self._cache: Any = None

    def extend(self, parents: Tensor | None, tokens: Tensor) -> Tensor:
        decoder = self._decoder
        if parents is not None:
            self._encoded = self._encoded._replace(rows=self._encoded.rows[parents])
        if self._cache is None:
            tokens = torch.full_like(tokens, decoder.network.config.decoder_start_token_id)
        elif parents is not None:
            self._cache.reorder_cache(parents)
        cache = {self._cache_name: self._cache}
        output = decoder.run(
            decoder.in_vocabulary(tokens)[:, None], self._encoded, use_cache=True, **cache
        )
        self._cache = output[self._cache_name]
        return decoder.resize(output.logits[:, 0]).float()
