"""The outputs that a metric scores much higher, or lower, after training than before."""

from collections.abc import Iterable

from msgspec import Struct

_KEPT = 5  # wins, and as many losses


class Shift(Struct, frozen=True):
    """One input's two outputs, with their own scores on the scale of `dorb score`."""

    source: str
    reference: str  # the first, if there is one
    before: str
    after: str
    scores: tuple[float, float]


class Extremes(Struct, frozen=True):
    better: int  # how many outputs
    worse: int
    wins: list[Shift]  # the largest first
    losses: list[Shift]

    @classmethod
    def of(cls, shifts: Iterable[Shift], is_lower_better: bool) -> "Extremes":
        """A score of NaN, where the metric does not apply, is neither a win nor a loss."""

        def gain(shift: Shift) -> float:
            before, after = shift.scores
            return before - after if is_lower_better else after - before

        changed = [x for x in shifts if x.before != x.after]
        wins = sorted((x for x in changed if gain(x) > 0), key=gain, reverse=True)
        losses = sorted((x for x in changed if gain(x) < 0), key=gain)
        return cls(len(wins), len(losses), wins[:_KEPT], losses[:_KEPT])
