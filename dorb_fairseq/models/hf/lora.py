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


def add_adapters(network: Any, rank: int, alpha: int, modules: str | None) -> None:
    """In place. All other weights are frozen."""
    peft = import_extra("peft", "--lora-rank")
    linear = {
        name.rpartition(".")[2]
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer is not network.get_output_embeddings()
    }
    chosen = set(split_list(modules)) if modules else linear
    if not chosen or chosen - linear:
        raise DorbError(f"--lora-modules {modules} must be among {', '.join(sorted(linear))}")
    config = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=sorted(chosen))
    peft.inject_adapter_in_model(config, network)


def merged(weights: Weights) -> Weights:
    """The weights of a network without adapters that computes the same."""
    plain = {
        key.replace(_BASE, "."): weight
        for key, weight in weights.items()
        if key != ALPHA and not key.endswith((_DOWN, _UP))
    }
    for layer in (key.removesuffix(_DOWN) for key in weights if key.endswith(_DOWN)):
        down, up = weights[layer + _DOWN], weights[layer + _UP]
        plain[f"{layer}.weight"] = plain[f"{layer}.weight"] + weights[ALPHA] / len(down) * up @ down
    return plain


def adapted(saved: Weights, own: Weights) -> Weights:
    """`saved`, made to fit a model whose `own` weights may have other adapters, or none."""

    def adapters(weights: Weights) -> Any:
        shapes = {key: weight.shape for key, weight in weights.items() if key.endswith(_DOWN)}
        return int(weights.get(ALPHA, 0)), shapes

    if adapters(saved) == adapters(own):
        return saved
    fresh = {key: x for key, x in own.items() if key == ALPHA or key.endswith((_DOWN, _UP))}
    fresh |= {key: x * 0 for key, x in fresh.items() if key.endswith(_UP)}  # so they add nothing
    names = {key.replace(_BASE, "."): key for key in own}
    return fresh | {names.get(key, key): weight for key, weight in merged(saved).items()}
