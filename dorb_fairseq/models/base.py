"""What the papers' models share as fairseq sees them, and what models need of a task."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from fairseq.models import (
    MODEL_DATACLASS_REGISTRY,
    FairseqEncoderDecoderModel,
    register_model_architecture,
)
from torch import Tensor

from dorb_fairseq.errors import DorbError
from dorb_fairseq.flags import check_ranges
from dorb_fairseq.prepared.manifest import Manifest
from dorb_fairseq.prepared.vocabulary import Vocabulary


@runtime_checkable
class FolderTask(Protocol):
    """A task over a prepared folder. `tasks.base.PreparedTask` explains these."""

    folder: Path
    manifest: Manifest
    vocabulary: Vocabulary
    opening_tokens: Sequence[int]
    longest_source: int | None
    is_restoring: bool


@runtime_checkable
class TagTask(Protocol):
    def supply_tags(self, from_spacy: bool) -> None: ...


@runtime_checkable
class RegionTask(Protocol):
    def supply_regions(self) -> int: ...


class RecurrentModel(FairseqEncoderDecoderModel):
    takes_wanted = True

    def forward(
        self, prev_output_tokens: Tensor, wanted: Tensor | None = None, **source: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        return self.decoder(prev_output_tokens, self.encoder(**source), wanted=wanted)


def check_copying_model(config: type, cfg: Any, task: Any) -> None:
    check_ranges(config, cfg)
    if cfg.encoder_hidden_size % 2:
        raise DorbError("--encoder-hidden-size counts both directions, so it must be even")
    if task.source_dictionary != task.target_dictionary:
        raise DorbError(
            "a model that copies needs one dictionary for sources and targets: "
            "use `dorb prepare`, or fairseq-preprocess with --joined-dictionary"
        )


def register_preset(model: str, name: str, **defaults: Any) -> None:
    """Adds `--arch name`: the model with other defaults."""

    @register_model_architecture(model, name)
    def fill_in(args: Any) -> None:
        own = {entry.name: entry.default for entry in fields(MODEL_DATACLASS_REGISTRY[model])}
        del own["_name"]
        for key, default in (own | defaults).items():
            setattr(args, key, getattr(args, key, default))
