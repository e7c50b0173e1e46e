"""Reads short trials: which rate to train at, and whether cross-entropy still helps."""

import math
from collections.abc import Callable, Mapping
from statistics import fmean

from dorb_fairseq.verdict import Verdict

Signs = Mapping[str, int]  # by goal: 1, or -1 where lower is better

_STEP = 3
_MOST_TRIALS = 3
# A short trial is noisy and favours a high rate, so another rate must lead by this many
# standard errors to replace the present one.
_CLEAR_LEAD = 1.0
_FULL_BATCH = 64  # inputs, for which the weights' size gives the rate


def rate_for_batch(rate: float, inputs: int) -> float:
    """Adam's steps keep their size while a smaller batch makes them noisier, by its root."""
    return float(f"{rate * math.sqrt(min(inputs / _FULL_BATCH, 1)):.1g}")


def find_rate(guess: float, signs: Signs, try_rate: Callable[[float], Verdict | None]) -> float:
    """Climbs from the `guess`: down while a rate does harm, or else up while that clearly helps.

    `try_rate` gives None where training diverged.
    """
    rate, verdict = guess, try_rate(guess)
    is_too_high = verdict is None or _gain(verdict, verdict, signs) < -_CLEAR_LEAD
    for _ in range(_MOST_TRIALS - 1):
        other = _rounded(rate / _STEP if is_too_high else rate * _STEP)
        tried = try_rate(other)
        if is_too_high:
            rate, verdict = other, tried
            if tried and _gain(tried, tried, signs) >= -_CLEAR_LEAD:
                return rate
        elif verdict and tried and _leads(tried, verdict, signs):
            rate, verdict = other, tried
        else:
            return rate
    return _rounded(rate / _STEP) if is_too_high else rate


def has_clear_gain(verdict: Verdict | None, signs: Signs) -> bool:
    """Whether some goal rose by more than chance. A short trial need not reach the floors."""
    if verdict is None:
        return False
    return any(min(sign * x for x in verdict.intervals[name]) > 0 for name, sign in signs.items())


def _leads(one: Verdict, other: Verdict, signs: Signs) -> bool:
    # In the noise of the one that changed more: the other's is 0 if no output changed.
    noisier = max(one, other, key=lambda x: sum(high - low for low, high in x.intervals.values()))
    return _gain(one, noisier, signs) > _gain(other, noisier, signs) + _CLEAR_LEAD


def _gain(verdict: Verdict, unit: Verdict, signs: Signs) -> float:
    """The goals' mean change in `unit`'s standard errors, but for models that break a floor."""
    start, *later = verdict.candidates
    for name, level in verdict.floors.items():
        low, high = verdict.intervals[name]
        if level.room(start.scores[name]) >= 0:  # or no trial could be asked to keep it
            later = [x for x in later if level.room(x.scores[name]) >= -(high - low) / 2]
    if not later:
        return -math.inf
    gains = []
    for name, sign in signs.items():
        low, high = unit.intervals[name]
        change = sign * (fmean(x.scores[name] for x in later) - start.scores[name])
        gains.append(change / ((high - low) / 4 or 1))
    return fmean(gains)


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
