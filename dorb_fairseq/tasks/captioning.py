"""The `captioning` task, and the image regions that its batches carry."""

import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.tasks import register_task
from torch import Tensor

from dorb_fairseq.corpora.image_files import ARRAY_SUFFIXES, Regions, read_array, read_picture
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.examples import ItemExamples, read_examples
from dorb_fairseq.prepared.features import FeatureStore, as_stored, plain_caption
from dorb_fairseq.prepared.image_encoder import ImageEncoder
from dorb_fairseq.prepared.words import SLOTS
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import CaptioningConfig


@dataclass(frozen=True)
class RegionInputs:
    """Pads each row's regions. They stay float16 until the model has them on its device."""

    store: FeatureStore
    swaps: Mapping[str, str] = field(default_factory=dict)  # by --shuffle-images

    def __call__(self, batch: Batch) -> dict[str, Any]:
        rows = list(map(self._regions, batch["examples"]))
        counts = torch.tensor(list(map(len, rows)))
        padded = np.zeros((len(rows), int(counts.max()), self.store.width), np.float16)
        for place, regions in zip(padded, rows, strict=True):
            place[: len(regions)] = regions
        return {
            "src_regions": torch.from_numpy(padded),  # [B, S, width]
            "src_padding": torch.arange(padded.shape[1]) >= counts[:, None],
        }

    def _regions(self, example: Example) -> np.ndarray:
        if "regions" in example.extras:  # a new image
            return example.extras["regions"]
        return self.store[self.swaps.get(example.source, example.source)]


class PlainExamples(ItemExamples):
    """References in the form that the model writes, so that no reward counts case against it."""

    def __getitem__(self, item: int) -> Example:
        return _as_plain(super().__getitem__(item))


def _as_plain(example: Example) -> Example:
    extras = {**example.extras, "captions": example.references}
    return Example(example.source, list(map(plain_caption, example.references)), extras)


def _as_written(example: Example) -> Example:
    return replace(example, references=example.extras.get("captions") or example.references)


@register_task("captioning", dataclass=CaptioningConfig)
class CaptioningTask(PreparedTask):
    """Captions of images, from a folder made by `dorb prepare captions`."""

    name = "captioning"

    def supply_regions(self) -> int:
        """A model calls this to have each batch carry its images' regions. Gives their width."""
        self.more_inputs = RegionInputs(self._store)
        return self._store.width

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.more_inputs = None
        model = super().build_model(cfg, from_checkpoint)
        if self.more_inputs is None:
            raise DorbError(
                f"{type(model).__name__} reads text, and --task captioning gives images: "
                "use --arch top_down or top_down_small"
            )
        return model

    def _examples_of(self, split: str) -> ItemExamples:
        return PlainExamples(self.folder, split) if self._is_plain else super()._examples_of(split)

    def _more_inputs_of(self, split: str) -> RegionInputs:
        return RegionInputs(self._store, self._shuffle(split) if self.cfg.shuffle_images else {})

    def references(self, split: str) -> Iterable[Example]:
        examples = super().references(split)
        return map(_as_plain, examples) if self._is_plain else examples

    def inference_step(
        self, generator: Any, models: Any, sample: Batch, *args: Any, **kwargs: Any
    ) -> Any:
        if "examples" in sample:  # scorers read the captions as `dorb score` does
            sample = {**sample, "examples": list(map(_as_written, sample["examples"]))}
        hypotheses = super().inference_step(generator, models, sample, *args, **kwargs)
        # A source is one token, which now becomes the image's name for the S- line.
        examples = (sample if "examples" in sample else self._typed.latest)["examples"]
        slot = torch.tensor([self.src_dict.index(SLOTS[0])])
        names = [self.src_dict.fill_slots(slot, [example.source]) for example in examples]
        sample["net_input"]["src_tokens"].copy_(torch.stack(names))
        return hypotheses

    def read_typed(self, line: str) -> Example:
        """A line is the path of a picture, or of an array file of its features."""
        if not line:
            raise DorbError("a line is blank, and each must be the path of an image")
        path = Path(line).expanduser()
        if path.suffix.lower() in ARRAY_SUFFIXES:
            values = read_array(path)
        else:
            values = self._encoder([read_picture(path, self._encoder.size)])[0]
        if values.shape[1] != self._store.width:
            raise DorbError(
                f"the features of {path} have width {values.shape[1]}, "
                f"and those of {self.folder} {self._store.width}"
            )
        return Example(line, [], {"regions": as_stored(Regions(path.name, line, values))})

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        super().get_interactive_tokens_and_lengths(lines, encode_fn)
        return [torch.tensor([self.src_dict.eos()])] * len(lines), [1] * len(lines)

    def _shuffle(self, split: str) -> dict[str, str]:
        """Maps each image to another. The seed is fixed, so all systems get the same mapping."""
        names = [example.source for example in read_examples(self.folder, split)]
        random.Random(0).shuffle(names)
        return dict(zip(names, [*names[1:], names[0]], strict=True))

    @property
    def _is_plain(self) -> bool:
        return not self.manifest.options["as_written"]

    @cached_property
    def _store(self) -> FeatureStore:
        return FeatureStore(self.folder)

    @cached_property
    def _encoder(self) -> ImageEncoder:
        if not (settings := self.manifest.options["encoder"]):
            raise DorbError(
                f"{self.folder} was prepared from ready-made features, so it has no encoder for "
                "a picture: give the path of a .npy or .npz file of features made in the same way"
            )
        return ImageEncoder(**settings)
