"""`--arch hf_causal`: a decoder-only model of transformers.

To fairseq it is an encoder-decoder. The encoder only hands on the prompts, and the decoder's first
input stands for a prompt's last token. So no loss ever falls on a prompt.
"""

from typing import Any

import torch
from fairseq.models import register_model
from torch import Tensor

from dorb_fairseq.decoding.transformer.layout import Linear
from dorb_fairseq.decoding.transformer.prompted import PromptLayout
from dorb_fairseq.models.config import HuggingFaceConfig
from dorb_fairseq.models.hf.causal_layouts import layout_maker
from dorb_fairseq.models.hf.halves import IMPOSSIBLE, Encoded, NetworkDecoder, NetworkEncoder
from dorb_fairseq.models.hf.model import HuggingFaceModel
from dorb_fairseq.prepared.prompts import PromptVocabulary, require_room
from dorb_fairseq.pretrained import CAUSAL, stop_tokens


class Encoder(NetworkEncoder):
    def read(self, tokens: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        return tokens[:, :-1], padding[:, 1:]  # without the EOS that ends every source


class Decoder(NetworkDecoder):
    longest_prompt = 0  # in tokens, which leaves the other positions to an output
    other_stops: tuple[int, ...] = ()  # tokens that end an output as EOS does

    @property
    def layout(self) -> Any:
        return self._layout if layout_maker(self.network.config) else None

    def stepper(self, encoded: Encoded) -> "CacheStepper | PassStepper":
        config = self.network.config.get_text_config()
        has_cache = self.cache_name and hasattr(config, "num_attention_heads")
        return CacheStepper(self, encoded) if has_cache else PassStepper(self, encoded)

    def max_positions(self) -> int:
        return super().max_positions() - self.longest_prompt + 1

    def logits(self, previous: Tensor, encoded: Encoded, first: int = 0) -> Tensor:
        """At the steps from `first` on. Padding is on the right, where no earlier step reads it."""
        prompts, lengths = encoded.states[encoded.rows], (~encoded.padding[encoded.rows]).sum(1)
        places = lengths[:, None] - 1 + torch.arange(previous.size(1), device=previous.device)
        tokens = torch.cat([prompts, previous[:, 1:]], 1).scatter(1, places[:, 1:], previous[:, 1:])
        options = {"attention_mask": torch.ones_like(tokens), "use_cache": False}
        return self.run(tokens, places[:, first:], **options).logits

    def run(self, tokens: Tensor, places: Tensor, **options: Any) -> Any:
        """transformers' own pass, with logits only at these `places` [B, T] of the `tokens`."""

        def select(_: Any, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0].take_along_dim(places[..., None], 1)

        with self.output_projection.register_forward_pre_hook(select, prepend=True):
            return self.network(input_ids=tokens, **options)

    def as_scores(self, logits: Tensor) -> Tensor:
        """EOS stands for the likeliest stop token, so greedy outputs end where transformers' do."""
        scores = super().as_scores(logits)
        if not self.other_stops:
            return scores
        stops = torch.tensor([self.dictionary.eos(), *self.other_stops], device=scores.device)
        likeliest = scores.index_select(-1, stops).amax(-1, keepdim=True)
        return scores.index_fill(-1, stops, IMPOSSIBLE).index_copy_(-1, stops[:1], likeliest)

    def _layout(self, encoded: Encoded) -> PromptLayout:
        make = layout_maker(self.network.config)
        assert make
        embed, blocks, norm = make(self.network)
        output_layer = Linear(self.output_projection)
        return PromptLayout(
            encoded.states,
            (~encoded.padding).sum(1),
            lambda tokens, positions: embed(self.in_vocabulary(tokens), positions),
            blocks,
            lambda x: self.as_scores(output_layer(norm(x))),
        )


class CacheStepper:
    def __init__(self, decoder: Decoder, encoded: Encoded) -> None:
        self._decoder = decoder
        self._is_real, order = (~encoded.padding).sort(dim=1, stable=True)  # pads on the left
        self._prompts = encoded.states.gather(1, order)
        self.restart()

    def restart(self, most_nodes: int = 0) -> None:
        self._cache: Any = None
        self._mask = self._is_real  # [N, S + steps so far]

    def extend(self, parents: Tensor | None, tokens: Tensor) -> Tensor:
        if parents is None:
            parents = torch.arange(len(tokens), device=tokens.device)
        if self._cache is None:  # each prompt is read once
            inputs, parents = parents.unique(return_inverse=True)
            self._mask = self._mask[inputs]
            scores = self._run(self._prompts[inputs])[parents]
            self._reorder(parents)
            return scores
        self._reorder(parents)
        self._mask = torch.column_stack([self._mask, self._mask[:, -1]])
        return self._run(self._decoder.in_vocabulary(tokens)[:, None])

    def _reorder(self, parents: Tensor) -> None:
        self._cache.reorder_cache(parents)
        self._mask = self._mask[parents]

    def _run(self, tokens: Tensor) -> Tensor:
        decoder, mask = self._decoder, self._mask.long()
        options = {decoder.cache_name: self._cache, "attention_mask": mask, "use_cache": True}
        if "position_ids" in decoder.argument_names:
            options["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.size(1) :]
        output = decoder.run(tokens, torch.full_like(tokens[:, :1], tokens.size(1) - 1), **options)
        self._cache = output[decoder.cache_name]
        return decoder.as_scores(output.logits[:, 0]).float()


class PassStepper:
    """Reads all anew at each step: models without attention, as Mamba, differ in their masks."""

    def __init__(self, decoder: Decoder, encoded: Encoded) -> None:
        self._decoder, self._encoded = decoder, encoded
        self.restart()

    def restart(self, most_nodes: int = 0) -> None:
        self._previous = self._encoded.states[:, :0]  # [N, steps so far]
        self._inputs = torch.arange(len(self._previous), device=self._previous.device)

    def extend(self, parents: Tensor | None, tokens: Tensor) -> Tensor:
        decoder, step = self._decoder, self._previous.size(1)
        if parents is not None:
            self._previous, self._inputs = self._previous[parents], self._inputs[parents]
        self._previous = torch.column_stack([self._previous, decoder.in_vocabulary(tokens)])
        logits = decoder.logits(self._previous, self._encoded._replace(rows=self._inputs), step)
        return decoder.as_scores(logits[:, 0]).float()


@register_model("hf_causal", dataclass=HuggingFaceConfig)
class Causal(HuggingFaceModel):
    auto_class, halves, vocabulary_kind = CAUSAL, (Encoder, Decoder), PromptVocabulary.kind

    def fit_to(self, task: Any, name: str) -> None:
        vocabulary = task.vocabulary
        require_room(name, self.encoder.max_positions(), task.longest_source)
        self.decoder.longest_prompt = task.longest_source
        stops = stop_tokens(self.network.config, vocabulary.tokenizer) - {vocabulary.eos}
        self.decoder.other_stops = tuple(sorted(x for x in stops if x < vocabulary.pad))
