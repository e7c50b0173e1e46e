"""Picks one of an input's candidate outputs. A tie goes to the earlier one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward
from dorb_fairseq.rewards.function import OwnReward

_DECIMALS = 12  # so that the order of a sum breaks no tie


@dataclass(frozen=True)
class Choice:
    method: str  # `mbr` or `best`
    rewards: Sequence[Reward]
    candidates: int  # the beam's output, and then samples
    temperature: float
    seed: int

    def __post_init__(self) -> None:
        for reward in self.rewards:
            if self.method == "best" and reward.needs_references:
                raise DorbError(
                    f"{reward.name} reads references, and --select best has none: use --select mbr"
                )
            if self.method == "mbr" and not (
                reward.needs_references or isinstance(reward, OwnReward)
            ):
                raise DorbError(
                    f"{reward.name} reads no reference, so it cannot tell which candidates agree: "
                    "use --select best"
                )

    def pick(self, candidates: Sequence[str], example: Example) -> str:
        counts = Counter(candidates)  # in the order of their first occurrence
        texts = list(counts)
        if len(texts) == 1:  # which CIDEr could not even score
            return texts[0]
        if self.method == "mbr":
            # Minimum Bayes risk: each candidate in turn stands for the unknown reference.
            shares = np.array([counts[text] for text in texts]) / len(candidates)
            scores = [reward.pairwise(texts, example) @ shares for reward in self.rewards]
        else:
            found = [reward(texts, [example] * len(texts)) for reward in self.rewards]
            scores = list(map(_without_gaps, found))
        return texts[np.sum(scores, axis=0).round(_DECIMALS).argmax()]


def _without_gaps(scores: Sequence[float | None]) -> np.ndarray:
    """Where a reward does not apply, a candidate gets its mean, and so neither gains nor loses."""
    known = [score for score in scores if score is not None] or [0]
    return np.array([np.mean(known) if score is None else score for score in scores])
