"""The model as fairseq builds, trains and loads it."""

import logging
from contextlib import nullcontext
from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel, register_model
from torch import Tensor

from dorb_fairseq.decoding.adapter import projecting_only
from dorb_fairseq.errors import DorbError
from dorb_fairseq.flags import check_ranges
from dorb_fairseq.models.base import FolderTask
from dorb_fairseq.models.config import Seq2SeqConfig
from dorb_fairseq.models.hf import lora
from dorb_fairseq.models.hf.blueprint import FINGERPRINT, Blueprint
from dorb_fairseq.models.hf.encoder_decoder import Decoder, Encoder
from dorb_fairseq.models.hf.precision import in_place_of_float16
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.pretrained import load_model

logger = logging.getLogger(__name__)


@register_model("hf_seq2seq", dataclass=Seq2SeqConfig)
class Seq2Seq(FairseqEncoderDecoderModel):
    is_pretrained = True  # so RL may start without a checkpoint
    takes_wanted = True
    has_new_adapters = False  # whether the loaded checkpoint had other LoRA adapters, or none

    def __init__(self, network: Any, blueprint: Blueprint, task: Any) -> None:
        super().__init__(Encoder(task.source_dictionary), Decoder(task.target_dictionary))
        self.network, self.blueprint = network, blueprint
        self.encoder.attach(network)
        self.decoder.attach(network)
        self.decoder.opening = tuple(task.opening_tokens)
        self.register_buffer(FINGERPRINT, torch.tensor(list(bytes.fromhex(blueprint.vocabulary))))
        for module in network.modules():
            if "Sinusoidal" in type(module).__name__:  # fixed positions, which exports do not save
                module.requires_grad_(False)

    @classmethod
    def build_model(cls, cfg: Seq2SeqConfig, task: Any) -> "Seq2Seq":
        _check_flags(cfg)
        is_prepared = isinstance(task, FolderTask)
        vocabulary = task.vocabulary if is_prepared else None
        stored = cfg.hf_blueprint if is_prepared and task.is_restoring else None
        blueprint = Blueprint.from_json(stored) if stored else None
        name = cfg.hf_model or (blueprint.name if blueprint else _model_of_tokenizer(task))
        network = blueprint.build() if blueprint else load_model("AutoModelForSeq2SeqLM", name)
        if not isinstance(vocabulary, TokenizerVocabulary):
            raise DorbError(
                f"{name} cannot read this data's vocabulary: "
                f"run `dorb prepare` with --hf-tokenizer {name}, and use the task that it names"
            )
        blueprint = blueprint or Blueprint.of(name, network, task.manifest.options)
        blueprint.check_vocabulary(vocabulary, str(task.folder))
        _check_network(name, network, vocabulary)

        model = cls(network, blueprint, task)
        if (task.longest_source or 0) > (positions := model.encoder.max_positions()):
            raise DorbError(
                f"{name} reads {positions} tokens: prepare with --max-length {positions}"
            )
        if cfg.dropout is not None:
            _set_dropout(network, cfg.dropout)
        if cfg.lora_rank:
            alpha = cfg.lora_alpha or 2 * cfg.lora_rank
            lora.add_adapters(network, cfg.lora_rank, alpha, cfg.lora_modules)
            model.register_buffer(lora.ALPHA, torch.tensor(alpha))
        return model.train()

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        wanted: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """Scores [B, T, V], or [N, V] at the N `wanted` steps [B, T]."""
        with nullcontext() if wanted is None else projecting_only(self.decoder, wanted):
            return self.decoder(prev_output_tokens, self.encoder(src_tokens))

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        own = self.state_dict()
        saved = state_dict.setdefault(FINGERPRINT, own[FINGERPRINT])
        if saved.tolist() != own[FINGERPRINT].tolist():
            raise DorbError(f"the checkpoint has another vocabulary than {self.blueprint.name}")
        fitting = lora.adapted(state_dict, own)
        self.has_new_adapters = fitting is not state_dict
        if self.has_new_adapters:
            state_dict.clear()
            state_dict.update(fitting)

    def half(self) -> "Seq2Seq":
        return self.to(in_place_of_float16(self.network.config))


def _check_flags(cfg: Seq2SeqConfig) -> None:
    check_ranges(Seq2SeqConfig, cfg)
    if not cfg.lora_rank and (cfg.lora_alpha or cfg.lora_modules):
        raise DorbError("--lora-alpha and --lora-modules have no effect without --lora-rank")


def _model_of_tokenizer(task: Any) -> str:
    if not (isinstance(task, FolderTask) and isinstance(task.vocabulary, TokenizerVocabulary)):
        raise DorbError("--arch hf_seq2seq needs a folder from `dorb prepare --hf-tokenizer MODEL`")
    name = task.manifest.options["tokenizer"]
    logger.info(
        "the model is %s, whose tokenizer prepared the data; --hf-model names another", name
    )
    return name


def _check_network(name: str, network: Any, vocabulary: TokenizerVocabulary) -> None:
    if getattr(network.config, "decoder_start_token_id", None) is None:
        raise DorbError(f"the config of {name} has no decoder_start_token_id")
    tokenizer = vocabulary.tokenizer
    if tokenizer.pad_token_id != vocabulary.pad or vocabulary.eos not in tokenizer("").input_ids:
        raise DorbError(f"the tokenizer of {name} must have a padding token, and end texts in EOS")
    size = network.get_input_embeddings().num_embeddings
    if set(range(size, len(vocabulary))) - set(tokenizer.all_special_ids):
        raise DorbError(
            f"the tokenizer of {name} has {len(vocabulary):,} tokens, and its model {size:,}: "
            "call resize_token_embeddings and save it again"
        )


def _set_dropout(network: Any, rate: float) -> None:
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = rate
        for name, value in vars(module).items():
            if name.endswith("dropout") and isinstance(value, float):
                setattr(module, name, rate)
