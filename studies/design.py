"""What a study is: methods that start from one model, and get the same budget and search."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

SEEDS = 3


@dataclass(frozen=True)
class Method:
    name: str  # also names its files
    title: str
    flags: str
    seeds: int = 1


@dataclass(frozen=True)
class Study:
    name: str
    methods: tuple[Method, ...]  # the first is what the others are tested against
    updates: int
    batch_size: int
    rates: tuple[float, ...]  # the search: each method tries each, with its first seed
    valid_scoring: str  # flags of `dorb score`
    judged_on: tuple[str, ...]  # the validation metrics whose mean picks a rate
    test_scoring: str  # flags of `dorb compare`
    columns: dict[str, str]  # test metrics and their headings; the first gets an interval
    split: str = "test"  # a study that chooses defaults ends on "valid" instead

    def judge(self, scores: Mapping[str, float]) -> float:
        return fmean(scores[metric] for metric in self.judged_on)

    def training_flags(self, method: Method, rate: float, seed: int) -> str:
        """The rate decays to 0, so the last checkpoint is not at the mercy of the last batches."""
        return (
            f"--batch-size {self.batch_size} --max-update {self.updates} --lr {rate:g} "
            f"--lr-scheduler polynomial_decay --total-num-update {self.updates} "
            f"--seed {seed} {method.flags}"
        )
