"""The paired bootstrap (Koehn, 2004), extended to systems trained with several seeds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dorb_fairseq.evaluation.metrics import Measurement
from dorb_fairseq.rewards import Reward

logger = logging.getLogger(__name__)

_FEWEST_RELIABLE_INPUTS = 30
_CHUNK_CELLS = 2**22  # bounds the memory of resampling


@dataclass(frozen=True)
class Result:
    """One system on one metric. The last three compare it with the baseline."""

    scores: list[float]  # of each seed
    mean: float
    sd: float | None
    interval: tuple[float, float]
    difference: float | None = None
    difference_interval: tuple[float, float] | None = None
    p_value: float | None = None


def compare_systems(
    measurement: Measurement, seeds: Mapping[str, int], resamples: int, seed: int
) -> dict[str, Result]:
    """`seeds` says how many of the runs, in order, belong to each system, the baseline first."""
    inputs = measurement.statistics.shape[1]
    if inputs < _FEWEST_RELIABLE_INPUTS:
        logger.warning(
            "%s: %d inputs are too few to trust p-values", measurement.reward.name, inputs
        )
    systems = _systems(measurement, list(seeds.values()), resamples, seed)
    baseline = systems[0]

    results = {}
    for name, system in zip(seeds, systems, strict=True):
        sd = float(system.scores.std(ddof=1)) if len(system.scores) > 1 else None
        interval = _interval(system.mean, _errors(system.mean_shifts, [system], seed))
        against_baseline = () if system is baseline else _test(system, baseline, seed)
        results[name] = Result(system.scores.tolist(), system.mean, sd, interval, *against_baseline)
    return results


def paired_interval(reward: Reward, statistics: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the change from one model's outputs to another's, [2, inputs, S]."""
    measurement = Measurement(reward, statistics, signature="")
    before, after = _systems(measurement, seeds=[1, 1], resamples=1000, seed=0)
    return _test(after, before, seed=0)[1]


class _System:
    def __init__(self, scores: np.ndarray, shifts: np.ndarray) -> None:
        """Each seed's score [K], and how far it moves in each resample [K, B]."""
        self.scores, self.shifts = scores, shifts
        self.mean, self.mean_shifts = float(scores.mean()), shifts.mean(axis=0)


def _systems(
    measurement: Measurement, seeds: Sequence[int], resamples: int, seed: int
) -> list[_System]:
    scores = np.array(measurement.scores())
    shifts = _resample(measurement, resamples, seed) - scores[:, None]
    ends = np.cumsum(seeds)[:-1]
    return list(map(_System, np.split(scores, ends), np.split(shifts, ends)))


def _resample(measurement: Measurement, resamples: int, seed: int) -> np.ndarray:
    """Every run's score on the same resamples of the inputs, [runs, B]."""
    generator = np.random.default_rng(seed)
    inputs = measurement.statistics.shape[1]
    chunk = max(_CHUNK_CELLS // inputs, 1)
    scores = []
    for done in range(0, resamples, chunk):
        draws = generator.integers(inputs, size=(min(chunk, resamples - done), inputs))
        counts = np.array([np.bincount(row, minlength=inputs) for row in draws], dtype=np.float64)
        scores.append(
            [measurement.reward.reported_scores(counts @ s) for s in measurement.statistics]
        )
    return np.concatenate(scores, axis=1)


def _test(
    system: _System, baseline: _System, seed: int
) -> tuple[float, tuple[float, float], float]:
    difference = system.mean - baseline.mean
    errors = _errors(system.mean_shifts - baseline.mean_shifts, [system, baseline], seed)
    # The margin keeps a tie a tie, whatever the order in which sums were rounded.
    as_large = np.count_nonzero(errors >= abs(difference) - 1e-9)
    return difference, _interval(difference, errors), float(1 + as_large) / (1 + len(errors))


def _errors(shifts: np.ndarray, systems: Sequence[_System], seed: int) -> np.ndarray:
    """Draws [B] of how far an estimate lies from the truth, given its `shifts` over resamples.

    Resampling a few seeds would understate their spread, so it enters as in Welch's t-test.
    """
    repeated = [system for system in systems if len(system.scores) > 1]
    seeds = np.array([len(system.scores) for system in repeated])
    between_seeds = np.array([system.scores.var(ddof=1) for system in repeated]) / seeds
    if between_seeds.sum() < 1e-18:
        return np.abs(shifts)
    # The variance between seeds includes per-input noise, so take that out of the shifts.
    luck = (
        np.array([system.shifts.var(axis=0, ddof=1).mean() for system in repeated]) / seeds
    ).sum()
    between_inputs = max(shifts.var() - luck, 0)
    if between_inputs:
        shifts = shifts * np.sqrt(between_inputs / shifts.var())
    else:
        shifts = np.zeros_like(shifts)
    freedom = (between_inputs + between_seeds.sum()) ** 2 / (between_seeds**2 / (seeds - 1)).sum()
    generator = np.random.default_rng([seed, 1])
    errors = shifts + generator.normal(0, np.sqrt(between_seeds.sum()), len(shifts))
    return np.abs(errors) / np.sqrt(generator.chisquare(freedom, len(shifts)) / freedom)


def _interval(estimate: float, errors: np.ndarray) -> tuple[float, float]:
    radius = float(np.quantile(errors, 0.95))
    return estimate - radius, estimate + radius
