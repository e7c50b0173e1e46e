"""`--arch webnlg_lstm`: the generator of PlanEnc (Zhao et al., 2020)."""

from typing import Any

import torch
from fairseq.models import register_model
from torch import Tensor

from dorb_fairseq.models.base import RecurrentModel, check_copying_model
from dorb_fairseq.models.config import WebNlgConfig
from dorb_fairseq.models.copying import WordEmbedding
from dorb_fairseq.models.decoder import LuongDecoder
from dorb_fairseq.models.encoder import WordEncoder

_ALWAYS_SHOWN = 100  # the first entries of a dictionary: markers, punctuation and function words


@register_model("webnlg_lstm", dataclass=WebNlgConfig)
class WebNlgLstm(RecurrentModel):
    word_dropout: float

    @classmethod
    def build_model(cls, cfg: WebNlgConfig, task: Any) -> "WebNlgLstm":
        check_copying_model(WebNlgConfig, cfg, task)
        dictionary = task.target_dictionary
        embed = WordEmbedding(dictionary, cfg.embed_dim)
        model = cls(WordEncoder(cfg, dictionary, embed), LuongDecoder(cfg, dictionary, embed))
        model.word_dropout = cfg.word_dropout
        return model

    def forward(
        self, prev_output_tokens: Tensor, wanted: Tensor | None = None, **source: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        if self.training and self.word_dropout:
            source["shown"], prev_output_tokens = self._hide_words(
                source["src_tokens"], prev_output_tokens
            )
        return super().forward(prev_output_tokens, wanted, **source)

    def _hide_words(self, source: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Shows some of each source's words as unknown, there and in the output.

        WebNLG repeats each name so often that training would otherwise meet no unknown word.
        """
        size = len(self.decoder.dictionary)
        draws = torch.rand(len(source), size, device=source.device)
        hidden = (draws < self.word_dropout) & torch.zeros_like(draws).scatter(1, source, 1).bool()
        hidden[:, :_ALWAYS_SHOWN] = False
        # Any index past the embeddings is an unknown word.
        return (
            source.masked_fill(hidden.gather(1, source), size),
            previous.masked_fill(hidden.gather(1, previous), size),
        )
