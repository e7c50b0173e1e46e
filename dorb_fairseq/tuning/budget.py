"""Shares a run's minutes among its stages, by what a short probe has measured."""

import math
from dataclasses import dataclass

from dorb_fairseq.errors import DorbError

_JUDGING_SHARE = 0.02  # of the whole, for one model's validation
_JUDGED = (64, 1000)  # inputs, at least and at most
_TRIAL_SHARE = 0.06  # of the time that is free, for a trial's updates
_TRIALS = 4  # one of cross-entropy, and up to three rates
_LARGEST_TRIALS_SHARE = 0.45
_FEWEST_UPDATES, _FEWEST_IN_A_TRIAL, _WANTED_UPDATES = 30, 8, 500
_REPORT_SECONDS = 8


@dataclass(frozen=True)
class Costs:
    """In seconds."""

    launch: float  # all that a training spends outside its updates and its judging
    training: float  # for each input
    judging: float  # to decode and score each input
    saving: float


@dataclass(frozen=True)
class Work:
    """What the run must do whatever its length."""

    valid_inputs: int
    test_inputs: int
    test_decodings: int
    has_floors: bool
    has_control: bool
    loading: float  # the seconds for another program to start and load the model
    judged: int | None = None  # if the user has chosen
    fewest_judged: int = 0


@dataclass(frozen=True)
class Plan:
    batch_size: int
    judged: int  # validation inputs; a trial takes half as many
    trial: float  # the seconds of one, up to its last update
    has_rate_trials: bool
    ending: float  # the seconds of a training that come before and after its own clock
    closing: float  # those for the export and the report


def make_plan(
    seconds: float, spent: float, costs: Costs, work: Work, batch_sizes: tuple[int, int]
) -> Plan:
    """`batch_sizes` are the smallest and the largest to choose from."""
    if plan := _plan(seconds, spent, costs, work, batch_sizes):
        return plan
    minutes = math.floor(seconds / 60) + 1
    while not _plan(60 * minutes, spent, costs, work, batch_sizes):
        minutes = math.ceil(1.1 * minutes)
    raise DorbError(
        f"--minutes {seconds / 60:g} is too short for this model and data on this machine: "
        f"give it {minutes} or more. Decoding the {work.test_inputs:,} test inputs takes about "
        f"{work.test_inputs * costs.judging:.0f} s each time"
    )


def _plan(
    seconds: float, spent: float, costs: Costs, work: Work, batch_sizes: tuple[int, int]
) -> Plan | None:
    affordable = int(_JUDGING_SHARE * seconds / costs.judging)
    usual = max(min(affordable, _JUDGED[1]), _JUDGED[0], work.fewest_judged)
    judged = min(work.judged or usual, work.valid_inputs)
    # The last weights and their average, and under a floor perhaps points on the way back.
    last_judgings = 3 if work.has_floors else 2
    judging = judged * costs.judging
    ending = costs.launch + last_judgings * judging + costs.saving
    decoding = work.loading + work.test_inputs * costs.judging
    closing = work.loading + costs.saving + _REPORT_SECONDS
    runs = 1 + work.has_control
    free = seconds - spent - work.test_decodings * decoding - closing - runs * (judging + ending)

    batch_size, largest = batch_sizes
    while batch_size < largest and 2 * batch_size * costs.training * _WANTED_UPDATES <= free / runs:
        batch_size *= 2
    update = batch_size * costs.training
    updating = max(_TRIAL_SHARE * free, _FEWEST_IN_A_TRIAL * update)
    whole_trial = updating + costs.launch + (1 + last_judgings) * judging / 2
    if (free - whole_trial) / runs < max(_FEWEST_UPDATES * update, 2 * (ending + judging)):
        return None
    has_rate_trials = _TRIALS * whole_trial <= _LARGEST_TRIALS_SHARE * free
    return Plan(batch_size, judged, updating + judging / 2, has_rate_trials, ending, closing)
