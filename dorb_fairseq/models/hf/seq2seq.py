"""`--arch hf_seq2seq`: an encoder-decoder of transformers."""

from typing import Any

import torch
from fairseq.models import register_model
from torch import Tensor

from dorb_fairseq.decoding.transformer.layout import Layout, Linear
from dorb_fairseq.errors import DorbError
from dorb_fairseq.models.config import HuggingFaceConfig
from dorb_fairseq.models.hf.halves import Encoded, NetworkDecoder, NetworkEncoder
from dorb_fairseq.models.hf.layouts import LAYOUTS
from dorb_fairseq.models.hf.model import HuggingFaceModel
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.pretrained import SEQ2SEQ


class Encoder(NetworkEncoder):
    def read(self, tokens: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        encoder = self.network.get_encoder()
        return encoder(input_ids=tokens, attention_mask=(~padding).long())[0], padding


class Decoder(NetworkDecoder):
    @property
    def layout(self) -> Any:
        return self._layout if self.network.config.model_type in LAYOUTS else None

    def stepper(self, encoded: Encoded) -> "CacheStepper":
        return CacheStepper(self, encoded)

    def logits(self, previous: Tensor, encoded: Encoded) -> Tensor:
        previous[:, 0] = self.network.config.decoder_start_token_id
        return self.run(previous, encoded, use_cache=False).logits

    def run(self, tokens: Tensor, encoded: Encoded, **options: Any) -> Any:
        return self.network(
            encoder_outputs=(encoded.states.index_select(0, encoded.rows),),
            attention_mask=(~encoded.padding[encoded.rows]).long(),
            decoder_input_ids=tokens,
            **options,
        )

    def _layout(self, encoded: Encoded) -> Layout:
        make = LAYOUTS[self.network.config.model_type]
        layout = make(self.network, encoded.states, encoded.padding, Linear(self.output_projection))
        embed, project = layout.embed, layout.project
        start = self.network.config.decoder_start_token_id
        layout.embed = lambda tokens, at: embed(
            self.in_vocabulary(tokens).masked_fill(at == 0, start), at
        )
        layout.project = lambda x: self.as_scores(project(x))
        return layout


class CacheStepper:
    def __init__(self, decoder: Decoder, encoded: Encoded) -> None:
        self._decoder, self._batch = decoder, encoded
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
        cache = {decoder.cache_name: self._cache}
        output = decoder.run(
            decoder.in_vocabulary(tokens)[:, None], self._encoded, use_cache=True, **cache
        )
        self._cache = output[decoder.cache_name]
        return decoder.as_scores(output.logits[:, 0]).float()


@register_model("hf_seq2seq", dataclass=HuggingFaceConfig)
class Seq2Seq(HuggingFaceModel):
    auto_class, halves, vocabulary_kind = SEQ2SEQ, (Encoder, Decoder), TokenizerVocabulary.kind

    def fit_to(self, task: Any, name: str) -> None:
        if getattr(self.network.config, "decoder_start_token_id", None) is None:
            raise DorbError(f"the config of {name} has no decoder_start_token_id")
        vocabulary = task.vocabulary
        tokenizer = vocabulary.tokenizer
        if (
            tokenizer.pad_token_id != vocabulary.pad
            or vocabulary.eos not in tokenizer("").input_ids
        ):
            raise DorbError(
                f"the tokenizer of {name} must have a padding token, and end texts in EOS"
            )
        if (task.longest_source or 0) > (positions := self.encoder.max_positions()):
            raise DorbError(
                f"{name} reads {positions} tokens: prepare with --max-length {positions}"
            )
