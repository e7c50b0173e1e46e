"""The decoder of both DORB models: stacked LSTMs, Luong attention, input feeding and copying."""

import torch
from fairseq.data import Dictionary
from torch import Tensor, nn

from dorb_fairseq.models.attention import LuongAttention
from dorb_fairseq.models.config import LstmConfig
from dorb_fairseq.models.copying import WordEmbedding
from dorb_fairseq.models.decoder import RecurrentDecoder, State, Step
from dorb_fairseq.models.memory import Memory


class LuongDecoder(RecurrentDecoder):
    """Its state is the last step's features, then each layer's hidden and cell state."""

    def __init__(self, cfg: LstmConfig, dictionary: Dictionary, embed: WordEmbedding) -> None:
        width, source_width = cfg.decoder_hidden_size, cfg.encoder_hidden_size
        super().__init__(dictionary, embed, width)
        self.bridge = nn.Linear(source_width, 2 * cfg.decoder_layers * width)
        self.layers = nn.ModuleList(
            nn.LSTMCell(inputs, width)
            for inputs in (cfg.embed_dim + width, *[width] * (cfg.decoder_layers - 1))
        )
        self.attention = LuongAttention(source_width, width)
        self.combine = nn.Linear(width + source_width, width)
        self.gate = nn.Linear(width + cfg.embed_dim, 1)
        self.dropout = nn.Dropout(cfg.dropout)

    def start(self, memory: Memory) -> State:
        state = self.bridge(memory.summary).tanh().chunk(2 * len(self.layers), dim=-1)
        return (torch.zeros_like(state[0]), *state)

    def step(self, embedded: Tensor, state: State, memory: Memory) -> tuple[Step, State]:
        below = torch.cat([self.dropout(embedded), state[0]], -1)
        layers: list[Tensor] = []
        for lstm, hidden, cell in zip(self.layers, state[1::2], state[2::2], strict=True):
            layers += lstm(self.dropout(layers[-2]) if layers else below, (hidden, cell))
        context, weights = self.attention(layers[-2], memory)
        features = self.dropout(self.combine(torch.cat([layers[-2], context], -1)).tanh())
        gate = self.gate(torch.cat([features, embedded], -1))
        return Step(features, weights, gate), (features, *layers)
