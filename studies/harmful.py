"""Rewards that should do no good, which the studies add on purpose."""

import random
from collections.abc import Sequence

from dorb_fairseq.example import Example


def brevity(hypotheses: Sequence[str], examples: Sequence[Example]) -> list[int]:
    """A whole point for each word left out. The built-in `length` is too gentle to do harm."""
    return [-len(text.split()) for text in hypotheses]


def noise(hypotheses: Sequence[str], examples: Sequence[Example]) -> list[float]:
    """A number drawn anew for each text, but the same whenever that text comes again."""
    return [random.Random(text).random() for text in hypotheses]
