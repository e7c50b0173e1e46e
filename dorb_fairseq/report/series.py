"""One quantity over a run's rounds: where it has got to, and whether that is more than noise."""

import math
from collections.abc import Iterable

import numpy as np


class Series:
    def __init__(self, points: Iterable[tuple[int, float | None]], start: float | None) -> None:
        """Takes pairs of update and value, and leaves out those with no finite value."""
        known = [point for point in points if _is_finite(point[1])]
        self.updates, self.values = np.array(known, dtype=float).reshape(-1, 2).T
        self.start = start if _is_finite(start) else None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def window(self) -> int:
        """How many rounds are averaged: a fifth of the run, from 3 to 50."""
        return min(max(len(self) // 5, 3), 50, len(self))

    @property
    def origin(self) -> float:
        """The value before training or, if the log lacks it, after the first round."""
        return float(self.values[0] if self.start is None else self.start)

    @property
    def recent(self) -> float:
        return float(self.values[-self.window :].mean())

    @property
    def change(self) -> float:
        return self.recent - self.origin

    @property
    def relative_change(self) -> float:
        if self.origin == 0:
            return math.copysign(math.inf, self.change) if self.change else 0.0
        return self.change / abs(self.origin)

    @property
    def standard_error(self) -> float:
        """Of `change`. The origin is a single measurement, and so brings most of it."""
        steps = np.diff([self.origin, *self.values])
        noise = steps.std() / math.sqrt(2)  # a steady trend adds nothing to this
        return float(noise * math.sqrt(1 + 1 / self.window))

    def smoothed(self) -> np.ndarray:
        """A centred moving average, which begins narrow so as to show no cliff after the start."""
        index = np.arange(len(self))
        widest = max(self.window // 2, len(self) // 50)
        reach = np.minimum(widest, index + widest // 3)
        low, high = np.maximum(index - reach, 0), np.minimum(index + reach + 1, len(self))
        totals = np.concatenate([[0], self.values.cumsum()])
        return (totals[high] - totals[low]) / (high - low)


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
