"""Holds each model once, for as long as a reward uses it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch

from dorb_fairseq.errors import DorbError
from dorb_fairseq.pretrained import load_pretrained
from dorb_fairseq.rewards.loading import describe_unknown

ENCODER = "AutoModel"
CLASSIFIER = "AutoModelForSequenceClassification"
READER = "AutoModelForQuestionAnswering"

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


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
    # Or it warns each time that fairseq forks a data loader.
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

    A head multiplies only a row an input, and BLAS rounds a few rows otherwise than many.
    """
    body = {m for name, m in network.base_model.named_modules() if not name.startswith("pooler")}
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear) and layer not in body:
            layer.double()
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
            layer.register_forward_hook(lambda _, inputs, output: output.to(dtype))
