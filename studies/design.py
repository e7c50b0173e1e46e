"""What a study is: methods that start from one model, and get the same budget and search."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from dorb_fairseq.errors import DorbError

SEEDS = 3
START = "mle"  # the row of the model that every method starts from
_VALIDATIONS = 3  # in a timed run, the last at its end


@dataclass(frozen=True)
class Method:
    name: str  # also names its files
    title: str
    flags: str
    seeds: int = 1


@dataclass(frozen=True, kw_only=True)
class TimedMethod(Method):
    updates: int  # as many as take the CPU time of the study's other methods
    rates: tuple[float, ...] = ()  # the search: it tries each, with its first seed
    rate_of: str = ""  # or else the method whose chosen rate it takes
    batch_size: int = 0  # in place of the study's


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    methods: tuple[Method, ...]
    batch_size: int
    valid_scoring: str  # flags of `dorb score`
    judged_on: tuple[str, ...]  # the validation metrics whose mean makes the choices
    test_scoring: str  # flags of `dorb compare`
    columns: dict[str, str]  # test metrics and their headings
    intervals: int = 1  # so many of the first columns get one

    @property
    def baseline(self) -> str:
        """The row that the others are tested against."""
        return self.methods[0].name

    def judge(self, scores: Mapping[str, float]) -> float:
        """TER counts as 100 - TER, since lower is better."""
        return fmean(100 - scores[x] if x == "ter" else scores[x] for x in self.judged_on)


@dataclass(frozen=True, kw_only=True)
class PaperStudy(Study):
    """Every method makes the same number of updates, and ends on its last one."""

    updates: int
    rates: tuple[float, ...]  # the search: each method tries each, with its first seed

    def training_flags(self, method: Method, rate: float, seed: int) -> str:
        """The rate decays to 0, so the last checkpoint is not at the mercy of the last batches."""
        return (
            f"--batch-size {self.batch_size} --max-update {self.updates} --lr {rate:g} "
            f"--lr-scheduler polynomial_decay --total-num-update {self.updates} "
            f"--seed {seed} {method.flags}"
        )


@dataclass(frozen=True, kw_only=True)
class TimedStudy(Study):
    """Every method gets the same CPU time, choice of checkpoint and search for a length penalty."""

    methods: tuple[TimedMethod, ...]
    penalties: tuple[float, ...] = (1, 1.5, 2)
    selection: str = ""  # flags that every method gets, on how a checkpoint is chosen
    extends: str = ""  # a study whose runs it shares, so that none is trained or tested twice

    def method(self, name: str) -> TimedMethod:
        methods = {method.name: method for method in self.methods}
        if name not in methods:
            raise DorbError(f"{self.name} has no method {name!r}, only {', '.join(methods)}")
        return methods[name]

    def training_flags(self, method: TimedMethod, rate: float, seed: int) -> str:
        """An epoch's end is no validation, or a method with cheap updates would have more."""
        return (
            f"--batch-size {method.batch_size or self.batch_size} --max-update {method.updates} "
            f"--lr {rate:g} --lr-scheduler fixed --average-weights recent "
            f"--validate-interval 100000 "
            f"--validate-interval-updates {math.ceil(method.updates / _VALIDATIONS)} "
            f"--seed {seed} {method.flags} {self.selection}"
        ).rstrip()


@dataclass(frozen=True, kw_only=True)
class FloorStudy(TimedStudy):
    """Raises the first of `judged_on`, while the second is to stay above a floor."""

    penalties: tuple[float, ...] = (1,)  # the floor was kept at this one
    intervals: int = 2

    @property
    def baseline(self) -> str:
        return START

    def judge(self, scores: Mapping[str, float]) -> float:
        """Only the rate of `--keep` is searched, whose runs see to the floor themselves."""
        return scores[self.judged_on[0]]
