"""What a checkpoint needs, beside its weights, to become a model of transformers again."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary, fingerprint
from dorb_fairseq.pretrained import (
    CAUSAL,
    SEQ2SEQ,
    import_transformers,
    load_tokenizer,
    portable_name,
    quiet_transformers,
    stop_tokens,
)

FORMAT_VERSION = 1
_OPTIONS = ("prefix", "spellings", "cut_at")
FINGERPRINT = "vocabulary_fingerprint"  # a buffer's name: fine-tuning loads only weights
INPUTS = "dorb_inputs"  # in an exported model's config: its `Blueprint.inputs`


@dataclass(frozen=True)
class Blueprint:
    name: str  # as --hf-model gave it
    config: dict[str, Any]
    has_tied_output: bool  # read from the weights, since Flan-T5's config is wrong about it
    vocabulary: str  # the tokenizer's fingerprint
    # How sources were prepared, for the exported model's users
    prefix: str = ""
    spellings: dict[str, str] = field(default_factory=dict)
    cut_at: int | None = None

    @classmethod
    def of(cls, name: str, network: Any, options: dict[str, Any]) -> "Blueprint":
        """`options` are those of the prepared folder."""
        if not network.config.is_encoder_decoder:  # a checkpoint has no generation config
            stops = stop_tokens(network.config, network.generation_config)
            network.config.eos_token_id = sorted(stops) or None
        config = json.loads(network.config.to_json_string(use_diff=False))
        is_tied = network.get_output_embeddings().weight is network.get_input_embeddings().weight
        inputs = {key: options[key] for key in _OPTIONS if key in options}
        vocabulary = fingerprint(load_tokenizer(name))
        return cls(portable_name(name), config, is_tied, vocabulary, **inputs)

    @classmethod
    def from_json(cls, text: str) -> "Blueprint":
        fields = json.loads(text)
        if fields.pop("format_version") > FORMAT_VERSION:
            raise DorbError("the checkpoint is from a newer dorb_fairseq; upgrade to load it")
        return cls(**fields)

    @property
    def inputs(self) -> dict[str, Any]:
        """As a prepared folder's options."""
        return {key: getattr(self, key) for key in _OPTIONS}

    @property
    def is_causal(self) -> bool:
        return not self.config.get("is_encoder_decoder")

    @property
    def auto_class(self) -> str:
        return CAUSAL if self.is_causal else SEQ2SEQ

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    def build(self) -> Any:
        """The network, in float32, for weights to be loaded into."""
        transformers = import_transformers(self.name)
        with quiet_transformers():
            config = transformers.AutoConfig.for_model(**self.config)
            network = getattr(transformers, self.auto_class).from_config(
                config, dtype=torch.float32
            )
        if not self.has_tied_output:
            output = network.get_output_embeddings()
            output.weight = torch.nn.Parameter(output.weight.detach().clone())
        return network

    def check_vocabulary(self, vocabulary: TokenizerVocabulary, whose: str) -> None:
        if vocabulary.fingerprint != self.vocabulary:
            raise DorbError(
                f"{whose} has another vocabulary than the model's: "
                f"run `dorb prepare` with --hf-tokenizer {self.name}"
            )
