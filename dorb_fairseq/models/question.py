"""`--arch question_lstm`: the question generator of Zhang and Bansal (2019)."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import register_model
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dorb_fairseq.corpora.questions import ENTITY_TAGS, POS_TAGS
from dorb_fairseq.errors import DorbError
from dorb_fairseq.models.base import RecurrentModel, TagTask, check_copying_model, register_preset
from dorb_fairseq.models.config import QuestionConfig
from dorb_fairseq.models.copying import WordEmbedding
from dorb_fairseq.models.decoder import LuongDecoder
from dorb_fairseq.models.encoder import BiLstm, Memory, MemoryEncoder
from dorb_fairseq.pretrained import load_pretrained

_SUMMED_LAYERS = 4
_LONGEST_WINDOW = 512


@register_model("question_lstm", dataclass=QuestionConfig)
class QuestionLstm(RecurrentModel):
    @classmethod
    def build_model(cls, cfg: QuestionConfig, task: Any) -> "QuestionLstm":
        dictionary = task.target_dictionary
        if not isinstance(task, TagTask):
            raise DorbError("the question model needs --task question_generation")
        check_copying_model(QuestionConfig, cfg, task)
        task.supply_tags(from_spacy=bool(cfg.pos_embed_dim or cfg.ner_embed_dim))
        embed = WordEmbedding(dictionary, cfg.embed_dim)
        return cls(QuestionEncoder(cfg, dictionary), LuongDecoder(cfg, dictionary, embed))

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        own = self.encoder.bert.checksum
        if state_dict.get("encoder.bert_checksum", own) != own:
            raise DorbError("the checkpoint was trained with another --bert-model: pass that one")


class QuestionEncoder(MemoryEncoder):
    def __init__(self, cfg: QuestionConfig, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.bert = FrozenBert(cfg.bert_model)
        self.register_buffer("bert_checksum", torch.tensor(self.bert.checksum))
        tags = {
            "answer": (len("OBI"), cfg.answer_embed_dim),
            "pos": (len(POS_TAGS), cfg.pos_embed_dim),
            "ner": (len(ENTITY_TAGS), cfg.ner_embed_dim),
        }
        self.embed_tags = nn.ModuleDict(
            {name: nn.Embedding(count, width) for name, (count, width) in tags.items() if width}
        )
        width = self.bert.width + sum(width for _, width in tags.values())
        self.lstm = BiLstm(width, cfg.encoder_hidden_size, cfg.encoder_layers, cfg.dropout)
        self.self_attention = GatedSelfAttention(cfg.encoder_hidden_size)

    def forward(
        self, src_tokens: Tensor, src_text: Sequence[str], src_spans: Tensor, **tags: Tensor
    ) -> Memory:
        """`src_spans` [B, S, 2] place the tokens in `src_text`. Each `src_TAG` is [B, S]."""
        padding = src_tokens == self.dictionary.pad()
        embedded = [embed(tags[f"src_{name}"]) for name, embed in self.embed_tags.items()]
        words = self.bert(src_text, src_spans).type_as(embedded[0])
        states, summary = self.lstm(torch.cat([words, *embedded], -1), padding)
        return Memory(self.self_attention(states, padding), padding, summary, src_tokens)


class GatedSelfAttention(nn.Module):
    """g * f + (1 - g) * h, where f and g are a tanh and a sigmoid of [h; attention over h]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, width, bias=False)
        self.fuse_and_gate = nn.Linear(2 * width, 2 * width)

    def forward(self, states: Tensor, padding: Tensor) -> Tensor:
        scores = (states @ self.key(states).mT).masked_fill(padding[:, None], -torch.inf)
        context = scores.softmax(-1) @ states
        fused, gate = self.fuse_and_gate(torch.cat([states, context], -1)).chunk(2, dim=-1)
        return gate.sigmoid() * fused.tanh() + (1 - gate.sigmoid()) * states


class FrozenBert:
    """Embeds source tokens. Not a module, so that it stays out of the optimizer and checkpoints."""

    def __init__(self, name: str) -> None:
        self._tokenizer, self._model = load_pretrained("AutoModel", name)
        self.width: int = self._model.config.hidden_size
        self.checksum = zlib.crc32(self._model.get_input_embeddings().weight.numpy().tobytes())
        positions = getattr(self._model.config, "max_position_embeddings", _LONGEST_WINDOW)
        self._window = min(self._tokenizer.model_max_length, positions, _LONGEST_WINDOW)
        # Cached, since an RL update encodes its batch up to three times.
        self._latest: dict[str, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], spans: Tensor) -> Tensor:
        """[B, S, width]: for each span [B, S, 2] of characters, the mean of the pieces it meets."""
        if not self._latest.keys() >= set(texts):
            self._latest = self._read(list(dict.fromkeys(texts)), spans.device)
        states, pieces = (
            pad_sequence([self._latest[text][part] for text in texts], batch_first=True)
            for part in (0, 1)
        )  # [B, L, width] and [B, L, 2]
        spans, pieces = spans[:, :, None], pieces[:, None]
        starts = torch.maximum(spans[..., 0], pieces[..., 0])
        meets = (starts < torch.minimum(spans[..., 1], pieces[..., 1])).type_as(states)  # [B, S, L]
        return meets @ states / meets.sum(-1, keepdim=True).clamp(min=1)

    def _read(self, texts: list[str], device: torch.device) -> dict[str, tuple[Tensor, Tensor]]:
        """Each text's piece states and their spans. A long text is read in several windows."""
        windows = self._tokenizer(
            texts,
            max_length=self._window,
            truncation=True,
            padding=True,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            split_special_tokens=True,  # a user's "[SEP]" is text
            return_tensors="pt",
        ).to(device)
        spans, owners = windows.pop("offset_mapping"), windows.pop("overflow_to_sample_mapping")
        layers = self._model.to(device)(**windows, output_hidden_states=True).hidden_states
        states = torch.stack(layers[-_SUMMED_LAYERS:]).sum(0)
        return {
            text: (states[owners == row].flatten(0, 1), spans[owners == row].flatten(0, 1))
            for row, text in enumerate(texts)
        }


register_preset(
    "question_lstm",
    "question_lstm_small",
    bert_model="google/bert_uncased_L-2_H-128_A-2",
    embed_dim=128,
    encoder_hidden_size=192,
    decoder_hidden_size=192,
    decoder_layers=1,
    answer_embed_dim=16,
    dropout=0.2,
)
