"""Loads a frozen model once for all the rewards that use it, and runs it in batches."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch

from dorb_fairseq.errors import DorbError
from dorb_fairseq.pretrained import load_pretrained
from dorb_fairseq.rewards.loading import describe_unknown

ENCODER = "AutoModel"
CLASSIFIER = "AutoModelForSequenceClassification"
READER = "AutoModelForQuestionAnswering"

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_USUAL_MAX_LENGTH = 512
_SHORTEST = 16  # tokens; BLAS rounds smaller matrices differently
_WIDTH_STEP = 8


@dataclass
class SharedModel:
    auto_class: str
    tokenizer: Any
    network: Any
    device: torch.device


_in_use: WeakValueDictionary[tuple[str, torch.device, str], SharedModel] = WeakValueDictionary()


def shared_model(auto_class: str, name: str, device: str | None, precision: str) -> SharedModel:
    """One that was asked for as an encoder may have a head: use its `network.base_model`."""
    if precision not in _PRECISIONS:
        raise DorbError(describe_unknown("precision", precision, _PRECISIONS))
    place, folder = _find_device(device), Path(name).expanduser()
    key = (str(folder.resolve()) if folder.is_dir() else name, place, precision)
    shared = _in_use.get(key)
    if shared and auto_class in (shared.auto_class, ENCODER):
        return shared
    # Otherwise the tokenizers library warns whenever fairseq forks a data loader.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    tokenizer, network = load_pretrained(auto_class, name)
    if tokenizer.pad_token_id is None:
        raise DorbError(f"{name} has no padding token, so it cannot score batches")
    network.to(place, _PRECISIONS[precision])
    if place.type == "cpu":
        _widen_head(network, _PRECISIONS[precision])
    if shared and shared.auto_class == ENCODER:
        shared.auto_class, shared.network = auto_class, network
        return shared
    _in_use[key] = shared = SharedModel(auto_class, tokenizer, network, place)
    return shared


def _find_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name.lower())
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:  # as torch variously raises
        reason = str(error).splitlines()[0][:200]
        raise DorbError(f"the device {name} cannot be used: {reason}") from error
    return probe.device  # with its index, so that `cuda` and `cuda:0` are one


def _widen_head(network: Any, dtype: torch.dtype) -> None:
    """Runs the head in float64, so that a score does not depend on the size of its batch.

    A head multiplies one row for each input, and BLAS rounds small matrices differently.
    """
    body = {m for name, m in network.base_model.named_modules() if not name.startswith("pooler")}
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear) and layer not in body:
            layer.double()
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
            layer.register_forward_hook(lambda _, inputs, output: output.to(dtype))


class Row(NamedTuple):
    """One text or pair, with the model's special tokens."""

    ids: np.ndarray  # [T]
    types: np.ndarray  # [T] token type ids
    sides: np.ndarray  # [T] 0 in the first text, 1 in the second, -1 for a special token
    offsets: np.ndarray  # [T, 2] the characters of each token in its text

    def length(self, side: int) -> int:
        return int((self.sides == side).sum())

    def cut(self, side: int, start: int, stop: int) -> "Row":
        """Keeps only these tokens of one text."""
        own = self.sides == side
        position = own.cumsum() - 1
        kept = ~own | ((start <= position) & (position < stop))
        return Row(*(values[kept] for values in self))


class FrozenModel:
    """Not a torch module, so no criterion that holds it can put it in a checkpoint."""

    def __init__(self, shared: SharedModel, batch_size: int, max_length: int | None) -> None:
        self._shared, self._batch_size = shared, batch_size
        self.tokenizer = shared.tokenizer
        limit = _length_limit(shared.tokenizer, shared.network)
        self.max_length = min(limit, _USUAL_MAX_LENGTH) if max_length is None else max_length
        if not _SHORTEST <= self.max_length <= limit:
            raise DorbError(f"max_length must be from {_SHORTEST} to the model's {limit} tokens")
        self.pair_room = self.max_length - self.tokenizer.num_special_tokens_to_add(pair=True)

    @property
    def config(self) -> Any:
        return self._shared.network.config

    def encode(self, *sides: Sequence[str], truncate: bool) -> list[Row]:
        """One list of texts, or two for pairs. Truncation shortens the longer of a pair first."""
        encodings = self.tokenizer(
            *map(list, sides),
            truncation=truncate,
            max_length=self.max_length if truncate else None,
            split_special_tokens=True,  # An output that spells `</s>` is only text.
            verbose=False,
        ).encodings
        return [
            Row(
                np.array(e.ids, dtype=np.int64),
                np.array(e.type_ids, dtype=np.int64),
                np.array([-1 if side is None else side for side in e.sequence_ids]),
                np.array(e.offsets).reshape(-1, 2),
            )
            for e in encodings
        ]

    def run(
        self, rows: Sequence[Row], forward: Callable[[Any, dict[str, Any]], torch.Tensor]
    ) -> list[np.ndarray]:
        """Each row's part of `forward(network, inputs)` [B, ...], as float32, padding and all."""
        results: dict[int, np.ndarray] = {}
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for batch in self._batches(rows):
                inputs = self._collate([rows[index] for index in batch])
                output = forward(self._shared.network, inputs).float().cpu().numpy()
                results.update(zip(batch, output, strict=True))
        return [results[index] for index in range(len(rows))]

    def _batches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        """On a CPU a row is always padded alike, so a cached score equals a fresh one to the bit.

        A resumed run, whose cache is empty, relies on that. A GPU needs full batches instead.
        """
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index].ids))
        on_cpu = self._shared.device.type == "cpu"
        for _, group in groupby(order, key=lambda index: on_cpu and self._width(rows[index])):
            indices = list(group)
            for start in range(0, len(indices), self._batch_size):
                yield indices[start : start + self._batch_size]

    def _width(self, row: Row) -> int:
        length = max(len(row.ids), _SHORTEST)
        return min(length + -length % _WIDTH_STEP, self.max_length)

    def _collate(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        ids, types, mask = np.zeros((3, len(rows), max(map(self._width, rows))), dtype=np.int64)
        ids[:] = self.tokenizer.pad_token_id
        for index, row in enumerate(rows):
            real = index, slice(len(row.ids))
            ids[real], types[real], mask[real] = row.ids, row.types, 1
        inputs = {"input_ids": ids, "attention_mask": mask}
        if "token_type_ids" in self.tokenizer.model_input_names:
            inputs["token_type_ids"] = types
        return {name: torch.from_numpy(x).to(self._shared.device) for name, x in inputs.items()}


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the first axis, in float64."""
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=0))
    return weights / weights.sum(axis=0)


def _length_limit(tokenizer: Any, network: Any) -> int:
    """Some tokenizers do not know theirs. RoBERTa's positions start after its padding index."""
    positions = getattr(network.config, "max_position_embeddings", None) or -1
    if positions < 0:
        return tokenizer.model_max_length
    first = getattr(getattr(network.base_model, "embeddings", None), "padding_idx", -1) + 1
    return min(tokenizer.model_max_length, positions - first)
