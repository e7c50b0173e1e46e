"""BERTScore (Zhang et al., 2020), without idf weights or rescaling."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.learned.base import LearnedReward, Query
from dorb_fairseq.rewards.learned.frozen import ENCODER

# The authors' choice of model for each language, and of layer for each model.
_MODELS = {"en": "FacebookAI/roberta-large", "zh": "google-bert/bert-base-chinese"}
_MULTILINGUAL_MODEL = "google-bert/bert-base-multilingual-cased"
_LAYERS = {
    "bert-base-chinese": 8,
    "bert-base-multilingual-cased": 9,
    "bert-base-uncased": 9,
    "bert-large-uncased": 18,
    "roberta-base": 10,
    "roberta-large": 17,
    "roberta-large-mnli": 19,
}


class _Tokens(NamedTuple):
    vectors: np.ndarray  # [T, D], each of length 1
    is_text: np.ndarray  # [T] False for special tokens, which can be a match but need none


@dataclass(eq=False, kw_only=True)
class BertScore(LearnedReward):
    """The F1 of matching each token to the other text's most similar, for the best reference."""

    auto_class = ENCODER

    layer: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        layers = self._frozen.config.num_hidden_layers
        if self.layer is None:
            self.layer = min(_LAYERS.get(PurePath(str(self.model)).name, layers), layers)
        if not 0 <= self.layer <= layers:
            raise DorbError(f"layer must be from 0 to {layers}, the last of {self.model}")
        # Byte-level BPE gives a word other tokens when no space comes before it.
        self._prefix = " " if "Ġ" in "".join(self._frozen.tokenizer.tokenize("a a")) else ""
        self.settings += f"|layer:{self.layer}|idf:no|rescale:no"

    def _default_model(self) -> str:
        return _MODELS.get(self.lang, _MULTILINGUAL_MODEL)

    def _ask(self, queries: Sequence[Query]) -> Sequence[float]:
        texts = list(dict.fromkeys(chain.from_iterable(queries)))
        rows = self._frozen.encode([self._prefix + text for text in texts], truncate=True)
        tokens = {
            text: _Tokens(vectors[: len(row.ids)], row.sides == 0)
            for text, row, vectors in zip(
                texts, rows, self._frozen.run(rows, self._embed), strict=True
            )
        }
        return [_f1(tokens[reference], tokens[output]) for reference, output in queries]

    def _embed(self, network: Any, inputs: dict[str, Any]) -> torch.Tensor:
        body = network.base_model
        encoder = body.get_encoder() if body.config.is_encoder_decoder else body
        states = encoder(**inputs, output_hidden_states=True).hidden_states[self.layer]
        return torch.nn.functional.normalize(states.float(), dim=-1)  # [B, T, D]


def _f1(reference: _Tokens, output: _Tokens) -> float:
    if not (reference.is_text.any() and output.is_text.any()):
        return 0.0
    cosines = output.vectors @ reference.vectors.T  # [output tokens, reference tokens]
    precision = np.clip(cosines.max(axis=1)[output.is_text].mean(dtype=np.float64), 0, 1)
    recall = np.clip(cosines.max(axis=0)[reference.is_text].mean(dtype=np.float64), 0, 1)
    return 2 * precision * recall / (precision + recall or 1)
