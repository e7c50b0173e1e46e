"""The reward of causal.py, in TRL's form, which both trainers take."""

from typing import Any


def facts(completions: list[str], wanted: list[list[str]], **_: Any) -> list[float]:
    """The share of an input's `wanted` phrases that its output has."""
    pairs = zip(completions, wanted, strict=True)
    return [sum(phrase in text for phrase in phrases) / len(phrases) for text, phrases in pairs]
