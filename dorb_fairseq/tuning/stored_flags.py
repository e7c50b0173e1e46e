"""Turns what a checkpoint stores of its model and task back into flags of `fairseq-train`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY
from fairseq.registry import REGISTRIES
from fairseq.tasks import TASK_REGISTRY
from omegaconf import OmegaConf

from dorb_fairseq.errors import DorbError
from dorb_fairseq.tuning.settings import Flags, from_values

# The weights have replaced what the first two name. The others are about validation and printing.
_NOT_CARRIED = ("_embed_path", "hf_blueprint", "eval_bleu", "eval_tokenized_bleu", "post_process")


def flat(config: Any) -> dict[str, Any]:
    """By the names of its flags, as `encoder_layers` for `encoder.layers`."""
    if OmegaConf.is_config(config):
        config = OmegaConf.to_container(config, enum_to_str=True)
    found: dict[str, Any] = {}
    for name, value in (config if isinstance(config, dict) else vars(config)).items():
        if isinstance(value, dict):
            found |= {f"{name}_{key}": x for key, x in flat(value).items()}
        else:
            found[name] = value
    return found


def flags_for(part: str, stored: Mapping[str, Any], checkpoint: Path) -> Flags:
    """`part` is arch, task, bpe or tokenizer. Only the flags that differ from their defaults."""
    name = stored.get(part) or stored["_name"]
    registry = {"arch": ARCH_MODEL_REGISTRY, "task": TASK_REGISTRY}.get(part)
    if not (kind := (registry or REGISTRIES[part]["registry"]).get(name)):
        raise DorbError(
            f"{checkpoint} needs another plugin, for --{part} {name}: use fairseq-train"
        )
    parser = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    config = getattr(kind, "__dataclass", None)
    if hasattr(kind, "add_args"):
        kind.add_args(parser)
    elif config:
        gen_parser_from_dataclass(parser, config())
    actions = [
        action
        for action in parser._actions
        if action.option_strings
        and stored.get(action.dest) is not None
        and not str(stored[action.dest]).startswith("${")
        and not any(text in action.dest for text in _NOT_CARRIED)
    ]
    fallback = flat(OmegaConf.structured(config)) if config else {}
    values = {x.dest: x.default for x in actions if x.default != argparse.SUPPRESS}
    flags: dict[str, Any] = {part: name}
    # One flag may change another's default, as the encoder's width does the decoder's.
    while True:
        result = argparse.Namespace(**values)
        if part == "arch" and name in ARCH_CONFIG_REGISTRY:
            ARCH_CONFIG_REGISTRY[name](result)
        found = fallback | vars(result)
        differing = [x for x in actions if found.get(x.dest) != stored[x.dest]]
        if not differing:
            return from_values(flags)
        actions.remove(action := differing[0])
        values[action.dest] = stored[action.dest]
        flag = next(text for text in action.option_strings if text.startswith("--"))
        flags[flag] = _as_typed(stored[action.dest], action)


def _as_typed(value: Any, action: argparse.Action) -> Any:
    if action.nargs == 0:
        return value == action.const
    if isinstance(value, list | tuple):
        return value if action.nargs else ",".join(map(str, value))
    return str(value)
