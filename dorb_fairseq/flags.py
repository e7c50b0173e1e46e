"""Config fields that carry their help text and their allowed range."""

import math
from dataclasses import field, fields
from typing import Any

from dorb_fairseq.errors import DorbError


def flag(default: Any, help: str, low: float | None = None, high: float = math.inf) -> Any:
    return field(default=default, metadata={"help": help, "low": low, "high": high})


def with_default(config: type, name: str, default: Any) -> Any:
    """Another config's field, with a new default."""
    (base,) = (entry for entry in fields(config) if entry.name == name)
    return field(default=default, metadata=base.metadata)


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_ranges(config: type, values: Any) -> None:
    for entry in fields(config):
        low, high = entry.metadata.get("low"), entry.metadata.get("high", math.inf)
        value = None if low is None else getattr(values, entry.name)
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise DorbError(f"{flag_name(entry.name)} must be {allowed}, not {value}")
