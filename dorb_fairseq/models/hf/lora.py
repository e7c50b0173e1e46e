"""LoRA adapters through peft, and checkpoints that pass between runs with and without them."""

from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.errors import DorbError
from dorb_fairseq.pretrained import import_extra
from dorb_fairseq.rewards.spec import split_list

Weights = dict[str, Tensor]

ALPHA = "lora_alpha"  # its key among the weights
_DOWN, _UP, _BASE = ".lora_A.default.weight", ".lora_B.default.weight", ".base_layer."
_TRANSPOSED = "lora_is_transposed"  # a buffer in each adapted layer whose weight is [in, out]


def add_adapters(network: Any, rank: int, alpha: int, modules: str | None) -> None:
    """In place. All other weights are frozen."""
    peft = import_extra("peft", "--lora-rank")
    from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer

    linear = {
        name.rpartition(".")[2]
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
        and layer is not network.get_output_embeddings()
    }
    chosen = set(split_list(modules)) if modules else linear
    if not chosen or chosen - linear:
        raise DorbError(f"--lora-modules {modules} must be among {', '.join(sorted(linear))}")
    is_transposed = any(isinstance(layer, Conv1D) for layer in network.modules())
    config = peft.LoraConfig(
        r=rank, lora_alpha=alpha, target_modules=sorted(chosen), fan_in_fan_out=is_transposed
    )
    peft.inject_adapter_in_model(config, network)
    for layer in network.modules():
        if isinstance(getattr(layer, "base_layer", None), Conv1D):
            layer.register_buffer(_TRANSPOSED, torch.tensor(True))


def merged(weights: Weights) -> Weights:
    """The weights of a network without adapters that computes the same."""
    plain = {
        key.replace(_BASE, "."): weight
        for key, weight in weights.items()
        if not _is_of_adapter(key)
    }
    for layer in (key.removesuffix(_DOWN) for key in weights if key.endswith(_DOWN)):
        down, up = weights[layer + _DOWN], weights[layer + _UP]
        change = weights[ALPHA] / len(down) * up @ down
        change = change.T if f"{layer}.{_TRANSPOSED}" in weights else change
        plain[f"{layer}.weight"] = plain[f"{layer}.weight"] + change
    return plain


def adapted(saved: Weights, own: Weights) -> Weights:
    """`saved`, made to fit a model whose `own` weights may have other adapters, or none."""

    def adapters(weights: Weights) -> Any:
        shapes = {key: weight.shape for key, weight in weights.items() if key.endswith(_DOWN)}
        return int(weights.get(ALPHA, 0)), shapes

    if adapters(saved) == adapters(own):
        return saved
    fresh = {key: x for key, x in own.items() if _is_of_adapter(key)}
    fresh |= {key: x * 0 for key, x in fresh.items() if key.endswith(_UP)}  # so they add nothing
    names = {key.replace(_BASE, "."): key for key in own}
    return fresh | {names.get(key, key): weight for key, weight in merged(saved).items()}


def _is_of_adapter(key: str) -> bool:
    return key == ALPHA or key.endswith((_DOWN, _UP, _TRANSPOSED))
