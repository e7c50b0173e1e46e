"""Marks up outputs: the words that changed, and the credit that each token got."""

import difflib
import re
from collections.abc import Sequence

import numpy as np

# Words, but single characters in Chinese, Japanese and Thai, which have no spaces.
_PIECE = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff]+|.", re.DOTALL)
_MAX_LOG_WEIGHT = 2


def changed_pieces(before: str, after: str) -> tuple[list[tuple[str, bool]], ...]:
    """Each text in pieces, each with whether the other text lacks it."""
    old, new = _PIECE.findall(before), _PIECE.findall(after)
    # A space alone is no common ground, or every rewritten phrase would fall apart.
    edits = difflib.SequenceMatcher(str.isspace, old, new).get_opcodes()
    return (
        [("".join(old[i:j]), edit != "equal") for edit, i, j, _, _ in edits if i < j],
        [("".join(new[i:j]), edit != "equal") for edit, _, _, i, j in edits if i < j],
    )


def advantage_shades(advantages: Sequence[float]) -> list[float]:
    """From -1 to 1, against the sample's largest advantage."""
    finite = np.nan_to_num(advantages, posinf=0, neginf=0)
    return (finite / (abs(finite).max(initial=0) or 1)).tolist()


def weight_shades(weights: Sequence[float]) -> list[float]:
    """From -1 to 1 on a log scale, 0 being the neutral weight of 1."""
    logs = np.log(np.maximum(np.nan_to_num(weights, nan=1), 1e-9))
    return np.clip(logs / _MAX_LOG_WEIGHT, -1, 1).tolist()
