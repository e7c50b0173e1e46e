"""The model as fairseq builds, trains and loads it."""

import logging
from abc import abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor

from dorb_fairseq.decoding.adapter import projecting_only
from dorb_fairseq.errors import DorbError
from dorb_fairseq.flags import check_ranges
from dorb_fairseq.models.base import FolderTask
from dorb_fairseq.models.config import HuggingFaceConfig
from dorb_fairseq.models.hf import lora
from dorb_fairseq.models.hf.blueprint import FINGERPRINT, Blueprint
from dorb_fairseq.models.hf.halves import NetworkDecoder, NetworkEncoder
from dorb_fairseq.models.hf.precision import in_place_of_float16
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.pretrained import load_model

logger = logging.getLogger(__name__)


class HuggingFaceModel(FairseqEncoderDecoderModel):
    auto_class: ClassVar[str]  # of transformers
    halves: ClassVar[tuple[type[NetworkEncoder], type[NetworkDecoder]]]
    vocabulary_kind: ClassVar[str]  # of the folders that it reads

    is_pretrained = True  # so RL may start without a checkpoint
    takes_wanted = True
    has_new_adapters = False  # whether the loaded checkpoint had other LoRA adapters, or none

    def __init__(self, network: Any, blueprint: Blueprint, task: Any) -> None:
        encoder, decoder = self.halves
        super().__init__(encoder(task.source_dictionary), decoder(task.target_dictionary))
        self.network, self.blueprint = network, blueprint
        self.encoder.attach(network)
        self.decoder.attach(network)
        self.decoder.opening = tuple(task.opening_tokens)
        self.register_buffer(FINGERPRINT, torch.tensor(list(bytes.fromhex(blueprint.vocabulary))))
        for module in network.modules():
            if "Sinusoidal" in type(module).__name__:  # fixed positions, which exports do not save
                module.requires_grad_(False)

    @classmethod
    def build_model(cls, cfg: HuggingFaceConfig, task: Any) -> "HuggingFaceModel":
        _check_flags(cfg)
        is_prepared = isinstance(task, FolderTask)
        vocabulary = task.vocabulary if is_prepared else None
        stored = cfg.hf_blueprint if is_prepared and task.is_restoring else None
        blueprint = Blueprint.from_json(stored) if stored else None
        name = cfg.hf_model or (blueprint.name if blueprint else _model_of_tokenizer(task))
        network = blueprint.build() if blueprint else load_model(cls.auto_class, name)
        if not (
            isinstance(vocabulary, TokenizerVocabulary) and vocabulary.kind == cls.vocabulary_kind
        ):
            raise DorbError(
                f"{name} cannot read this data's vocabulary: "
                f"run `dorb prepare` with --hf-tokenizer {name}, and use the task that it names"
            )
        blueprint = blueprint or Blueprint.of(name, network, task.manifest.options)
        blueprint.check_vocabulary(vocabulary, str(task.folder))
        _check_size(name, network, vocabulary)

        model = cls(network, blueprint, task)
        model.fit_to(task, name)
        if cfg.dropout is not None:
            _set_dropout(network, cfg.dropout)
        if cfg.lora_rank:
            alpha = cfg.lora_alpha or 2 * cfg.lora_rank
            lora.add_adapters(network, cfg.lora_rank, alpha, cfg.lora_modules)
            model.register_buffer(lora.ALPHA, torch.tensor(alpha))
        return model.train()

    @abstractmethod
    def fit_to(self, task: Any, name: str) -> None:
        """Takes what it needs to know of the task's data, or refuses it."""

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

    def half(self) -> "HuggingFaceModel":
        return self.to(in_place_of_float16(self.network.config))

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Rotary frequencies stay in float32, as transformers loads them: positions need that."""
        exact = {name: x for name, x in self.named_buffers() if name.endswith("inv_freq")}
        super()._apply(change, recurse)
        for name, frequencies in exact.items():
            owner, _, field = name.rpartition(".")
            setattr(self.get_submodule(owner), field, frequencies.to(self.get_buffer(name).device))
        return self


def _check_flags(cfg: HuggingFaceConfig) -> None:
    check_ranges(HuggingFaceConfig, cfg)
    if not cfg.lora_rank and (cfg.lora_alpha or cfg.lora_modules):
        raise DorbError("--lora-alpha and --lora-modules have no effect without --lora-rank")


def _model_of_tokenizer(task: Any) -> str:
    if not (isinstance(task, FolderTask) and isinstance(task.vocabulary, TokenizerVocabulary)):
        raise DorbError("this --arch needs a folder from `dorb prepare --hf-tokenizer MODEL`")
    name = task.manifest.options["tokenizer"]
    logger.info(
        "the model is %s, whose tokenizer prepared the data; --hf-model names another", name
    )
    return name


def _check_size(name: str, network: Any, vocabulary: TokenizerVocabulary) -> None:
    size = network.get_input_embeddings().num_embeddings
    if set(range(size, len(vocabulary))) - {vocabulary.pad, *vocabulary.tokenizer.all_special_ids}:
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
