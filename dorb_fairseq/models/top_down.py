"""`--arch top_down`: the captioner of Anderson et al. (2018)."""

from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import register_model
from torch import Tensor, nn

from dorb_fairseq.errors import DorbError
from dorb_fairseq.flags import check_ranges
from dorb_fairseq.models.attention import AdditiveAttention
from dorb_fairseq.models.base import RecurrentModel, RegionTask, register_preset
from dorb_fairseq.models.config import TopDownConfig
from dorb_fairseq.models.copying import WordEmbedding
from dorb_fairseq.models.decoder import RecurrentDecoder, State, Step
from dorb_fairseq.models.encoder import Memory, MemoryEncoder


@register_model("top_down", dataclass=TopDownConfig)
class TopDown(RecurrentModel):
    @classmethod
    def build_model(cls, cfg: TopDownConfig, task: Any) -> "TopDown":
        dictionary = task.target_dictionary
        if not isinstance(task, RegionTask):
            raise DorbError("the Top-Down model reads images: it needs --task captioning")
        check_ranges(TopDownConfig, cfg)
        width = task.supply_regions()
        decoder = TopDownDecoder(cfg, dictionary, cfg.region_embed_dim or width)
        return cls(RegionEncoder(cfg, dictionary, width), decoder)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        own = len(self.encoder.feature_marker)
        if (saved := state_dict.get("encoder.feature_marker")) is None:
            raise DorbError("the checkpoint is not of a Top-Down model")
        if len(saved) != own:
            raise DorbError(
                f"the checkpoint was trained on features of width {len(saved)}, "
                f"and this folder's have width {own}"
            )


class RegionEncoder(MemoryEncoder):
    """Passes the regions on, through a projection if there is one, with their mean."""

    feature_marker: Tensor

    def __init__(self, cfg: TopDownConfig, dictionary: Dictionary, width: int) -> None:
        super().__init__(dictionary)
        # Its length tells a checkpoint's feature width, and its type the model's precision.
        self.register_buffer("feature_marker", torch.zeros(width))
        self.project = nn.Sequential()
        if size := cfg.region_embed_dim:
            norm = nn.LayerNorm(size)  # or the projection grows until it saturates the LSTMs
            nn.init.constant_(norm.weight, 0.5)
            self.project.extend([nn.Linear(width, size), norm, nn.Dropout(cfg.dropout)])

    def forward(self, src_regions: Tensor, src_padding: Tensor, **unused: Any) -> Memory:
        """`src_regions` [B, S, *] may be of any precision. `src_padding` is [B, S]."""
        states = self.project(src_regions.to(self.feature_marker.dtype))
        shares = ~src_padding / (~src_padding).sum(1, keepdim=True)  # a sum could overflow float16
        return Memory(states, src_padding, (shares.type_as(states)[:, None] @ states)[:, 0])


class TopDownDecoder(RecurrentDecoder):
    """Its state is the hidden and cell state of the attention LSTM, then of the language LSTM."""

    def __init__(self, cfg: TopDownConfig, dictionary: Dictionary, region_width: int) -> None:
        width = cfg.decoder_hidden_size
        super().__init__(dictionary, WordEmbedding(dictionary, cfg.embed_dim), width)
        self.attention_lstm = nn.LSTMCell(width + region_width + cfg.embed_dim, width)
        self.attention = AdditiveAttention(region_width, width, cfg.attention_dim)
        self.language_lstm = nn.LSTMCell(region_width + width, width)
        self.dropout = nn.Dropout(cfg.dropout)
        self.embed_tokens.weight.data *= 3  # or the image's features drown out the word
        # With a flat bias the LSTMs saturate to learn word frequencies, and stall for epochs.
        bias = self.output_projection.bias.data
        bias.copy_(_zipf_log_weights(dictionary.symbols[: len(bias)]))

    def start(self, memory: Memory) -> State:
        return (memory.summary.new_zeros(len(memory.summary), self.language_lstm.hidden_size),) * 4

    def step(self, embedded: Tensor, state: State, memory: Memory) -> tuple[Step, State]:
        known = [state[2], memory.for_outputs(memory.summary), self.dropout(embedded)]
        looking = self.attention_lstm(torch.cat(known, -1), state[:2])
        context, weights = self.attention(looking[0], memory)
        speaking = self.language_lstm(torch.cat([context, looking[0]], -1), state[2:])
        return Step(self.dropout(speaking[0]), weights), (*looking, *speaking)


def _zipf_log_weights(symbols: list[str]) -> Tensor:
    """A dictionary lists common symbols first, apart from padding and SentencePiece's bytes."""
    is_rare = torch.tensor([s in ("<s>", "<pad>") or s.startswith("<0x") for s in symbols])
    return -(~is_rare).cumsum(0).masked_fill(is_rare, len(symbols)).log()


register_preset(
    "top_down",
    "top_down_small",
    embed_dim=128,
    decoder_hidden_size=128,
    attention_dim=64,
    region_embed_dim=64,
    dropout=0.3,
)
