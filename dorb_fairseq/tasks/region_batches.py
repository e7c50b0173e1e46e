"""What a captioning batch holds beside its tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dorb_fairseq.example import Example
from dorb_fairseq.prepared.captions import plain_caption
from dorb_fairseq.prepared.examples import ItemExamples
from dorb_fairseq.prepared.features import FeatureStore
from dorb_fairseq.tasks.dataset import Batch


@dataclass(frozen=True)
class RegionInputs:
    """Pads each row's regions. They stay float16 until the model has them on its device."""

    store: FeatureStore
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # images to show in others' place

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
        return self.store[self.stand_ins.get(example.source, example.source)]


class PlainExamples(ItemExamples):
    """References in the form that the model writes, so that no reward counts case against it."""

    def __getitem__(self, item: int) -> Example:
        example = super().__getitem__(item)
        extras = {**example.extras, "captions": example.references}
        return Example(example.source, list(map(plain_caption, example.references)), extras)


def as_written(example: Example) -> Example:
    return replace(example, references=example.extras.get("captions") or example.references)
