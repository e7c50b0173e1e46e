"""One set of flags in its three forms: a command's words, a YAML file, and Python's keywords."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_text
from dorb_fairseq.flags import flag_name

Flags = dict[str, list[str]]  # by name, as in `max_update`; a switch has no values

_FLAG = re.compile(r"--([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_SHORT = {"-h": "--help", "-s": "--source-lang", "-t": "--target-lang", "-a": "--arch"}
_WITH_COMMAS = ("rewards", "keep", "metrics", "bandit_metrics", "columns", "lora_modules")
_ADDING_UP = ("train", "valid", "test", "target_column")  # when the flag is repeated


def from_words(words: Iterable[str]) -> Flags:
    flags: Flags = {}
    values: list[str] | None = None
    for word in words:
        if found := _FLAG.fullmatch(_SHORT.get(word, word)):
            name = found[1].replace("-", "_")
            flags[name] = values = flags.get(name, []) if name in _ADDING_UP else []
            values += [] if found[2] is None else [found[2]]
        elif values is None:
            raise DorbError(f"{word!r} belongs to no flag")
        else:
            values.append(word)
    return flags


def to_words(flags: Flags) -> list[str]:
    words = []
    for name, values in flags.items():
        looks_like_a_flag = len(values) == 1 and values[0].startswith("-")
        words += (
            [f"{flag_name(name)}={values[0]}"] if looks_like_a_flag else [flag_name(name), *values]
        )
    return words


def from_values(settings: Mapping[str, Any]) -> Flags:
    """True is a switch that is on. False and None leave their flag out."""
    flags: Flags = {}
    for key, value in settings.items():
        name = str(key).strip().lstrip("-").lower().replace("-", "_")
        items = list(value) if isinstance(value, list | tuple) else [value]
        if value is True:
            flags[name] = []
        elif value is not None and value is not False and items:
            if not all(isinstance(item, str | int | float | os.PathLike) for item in items):
                raise DorbError(f"{key} must be text, a number or a list of those, not {value!r}")
            texts = list(map(str, items))
            flags[name] = [",".join(texts)] if name in _WITH_COMMAS else texts
    return flags


def read_yaml(path: Path) -> Flags:
    try:
        with open_text(path) as file:
            # This loader leaves all values as text. Others make False of `lang: no`.
            settings = yaml.load(file, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DorbError(f"{path} is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise DorbError(f"{path} must have a flag on each line, as in `rewards: bleu`")
    words = {"true": True, "false": False, "null": None, "~": None}
    return from_values({key: words.get(str(x).lower(), x) for key, x in settings.items()})


def to_yaml(flags: Flags) -> str:
    settings = {name: x[0] if len(x) == 1 else x or True for name, x in flags.items()}
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=1000)
