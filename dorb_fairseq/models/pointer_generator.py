"""`--arch pointer_generator`: the summariser of See, Liu and Manning (2017), with coverage."""

from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import register_model
from torch import Tensor, nn

from dorb_fairseq.decoding.adapter import with_decoder_penalty
from dorb_fairseq.models.attention import AdditiveAttention
from dorb_fairseq.models.base import (
    FolderTask,
    RecurrentModel,
    check_copying_model,
    register_preset,
)
from dorb_fairseq.models.config import PointerGeneratorConfig
from dorb_fairseq.models.copying import WordEmbedding
from dorb_fairseq.models.decoder import RecurrentDecoder, State, Step
from dorb_fairseq.models.encoder import Memory, WordEncoder


@register_model("pointer_generator", dataclass=PointerGeneratorConfig)
class PointerGenerator(RecurrentModel):
    @classmethod
    def build_model(cls, cfg: PointerGeneratorConfig, task: Any) -> "PointerGenerator":
        check_copying_model(PointerGeneratorConfig, cfg, task)
        dictionary = task.target_dictionary
        if not isinstance(task, FolderTask):  # our own tasks add the coverage loss themselves
            build = task.build_criterion
            task.build_criterion = lambda flags: with_decoder_penalty(build(flags))
        embed = WordEmbedding(dictionary, cfg.embed_dim)
        return cls(WordEncoder(cfg, dictionary, embed), PointerDecoder(cfg, dictionary, embed))


class PointerDecoder(RecurrentDecoder):
    """Its state is the hidden and cell state, the last context, and the coverage [N, S]."""

    def __init__(
        self, cfg: PointerGeneratorConfig, dictionary: Dictionary, embed: WordEmbedding
    ) -> None:
        width, source_width = cfg.decoder_hidden_size, cfg.encoder_hidden_size
        super().__init__(dictionary, embed, width)
        self.bridge = nn.Linear(source_width, 2 * width)
        self.feed = nn.Linear(cfg.embed_dim + source_width, cfg.embed_dim)
        self.lstm = nn.LSTMCell(cfg.embed_dim, width)
        self.attention = AdditiveAttention(source_width, 2 * width, cfg.attention_dim, True)
        self.combine = nn.Linear(width + source_width, width)
        self.gate = nn.Linear(source_width + 2 * width + cfg.embed_dim, 1)
        self.dropout = nn.Dropout(cfg.dropout)
        self.coverage_weight = cfg.coverage_weight
        self.penalty: Tensor | None = None  # of the latest pass, to be added to its cross-entropy

    def start(self, memory: Memory) -> State:
        hidden, cell = self.bridge(memory.summary).relu().chunk(2, dim=-1)
        coverage = torch.zeros_like(memory.padding, dtype=torch.float32)
        return hidden, cell, torch.zeros_like(memory.states[:, 0]), coverage

    def step(self, embedded: Tensor, state: State, memory: Memory) -> tuple[Step, State]:
        hidden, cell, context, coverage = state
        fed = self.feed(torch.cat([self.dropout(embedded), context], -1))
        hidden, cell = self.lstm(fed, (hidden, cell))
        context, weights = self.attention(torch.cat([hidden, cell], -1), memory, coverage)
        features = self.dropout(self.combine(torch.cat([hidden, context], -1)))
        gate = self.gate(torch.cat([context, hidden, cell, fed], -1))
        return Step(features, weights, gate), (hidden, cell, context, coverage + weights)

    def observe(self, steps: Step, is_real: Tensor) -> None:
        self.penalty = self.coverage_weight * coverage_loss(steps.attention)[is_real].sum()


def coverage_loss(attention: Tensor) -> Tensor:
    """The attention [B, T, S] that each step [B, T] spends where earlier steps had been."""
    return torch.minimum(attention, attention.cumsum(1) - attention).sum(-1)


register_preset(
    "pointer_generator",
    "pointer_generator_small",
    embed_dim=96,
    encoder_hidden_size=128,
    decoder_hidden_size=128,
    attention_dim=48,
    dropout=0.1,
)
