"""The studies of `--keep`, on jobs where a goal and BLEU pull against each other."""

from dataclasses import replace

from studies.catalog.defaults import control
from studies.design import SEEDS, FloorStudy, TimedMethod


def _beside_a_floor(
    goal: str,
    kept: str,
    floor: str,
    *,
    updates: tuple[int, int, int],
    rates: tuple[float, ...],
    seeds: int = 1,
    is_goal_cheap: bool = True,
) -> tuple[TimedMethod, ...]:
    """`--keep`, and what else one could do without setting a weight. All take its rate.

    `updates` are those of `--keep`, of the two rewards without it, and of cross-entropy.
    """
    kept_updates, plain, mle = updates
    both = f"--criterion dorb --rewards {goal},{kept} --reward-schedule"
    keep = f"--criterion dorb --rewards {goal} --keep {kept}:floor={floor}"
    # Agreement gives two cheap arms that are also the metrics half each, which is the row above.
    title, bandit = (
        ("SM with `level`", "sm --bandit-feedback level") if is_goal_cheap else ("SM", "sm")
    )
    return (
        replace(control(f"{goal},{kept}", mle, (), seeds), rate_of="keep"),
        TimedMethod(
            "equal", "Equal weights", f"{both} weighted", seeds, updates=plain, rate_of="keep"
        ),
        TimedMethod("sm", title, f"{both} {bandit}", seeds, updates=plain, rate_of="keep"),
        TimedMethod("keep", "`--keep`", keep, seeds, updates=kept_updates, rates=rates),
    )


_TERMS = "terms:glossary=glossary.csv"  # a copy of ours, in the work folder

FLOOR_TERMS = FloorStudy(
    name="floor_terms",
    methods=_beside_a_floor(
        _TERMS, "bleu", "start-0.5", updates=(390, 441, 1320), rates=(1e-4,), seeds=SEEDS
    ),
    batch_size=64,
    valid_scoring=f"--lang de --metrics {_TERMS},bleu",
    judged_on=("terms", "bleu"),
    test_scoring=f"--lang de --metrics {_TERMS},bleu,chrf",
    columns={"terms": "Terms", "bleu": "BLEU", "chrf": "chrF"},
)

_IN_BAND = "length:relative=true:unit=characters:strict=true"

FLOOR_LENGTH = FloorStudy(
    name="floor_length",
    methods=_beside_a_floor(
        _IN_BAND, "bleu", "start-1", updates=(240, 270, 810), rates=(1e-4, 3e-4), seeds=SEEDS
    ),
    batch_size=64,
    valid_scoring=f"--lang de --metrics {_IN_BAND},bleu",
    judged_on=("length", "bleu"),
    test_scoring=f"--lang de --metrics {_IN_BAND},bleu,chrf",
    columns={"length": "In the band", "bleu": "BLEU", "chrf": "chrF"},
)

_SLOTS, _SLOT_ERRORS = "examples.e2e.slots:slots", "examples.e2e.slots:errors"
_CASELESS_BLEU = "bleu:lowercase=true"

FLOOR_SLOTS = FloorStudy(
    name="floor_slots",
    methods=_beside_a_floor(
        _SLOTS,
        _CASELESS_BLEU,
        "start-1",
        updates=(300, 360, 1200),
        rates=(1e-4,),
        is_goal_cheap=False,
    ),
    batch_size=32,
    valid_scoring=f"--metrics {_SLOTS},{_CASELESS_BLEU}",
    judged_on=("slots", "bleu"),
    test_scoring=f"--metrics {_SLOT_ERRORS},{_CASELESS_BLEU},{_SLOTS}",
    columns={"errors": "Errors an output", "bleu": "BLEU", "slots": "`slots`"},
)

FLOOR_SARI = FloorStudy(
    name="floor_sari",
    methods=_beside_a_floor("sari", _CASELESS_BLEU, "76", updates=(60, 66, 150), rates=(2e-4,)),
    batch_size=8,
    selection="--bandit-valid-size 50",
    valid_scoring=f"--metrics sari,{_CASELESS_BLEU}",
    judged_on=("sari", "bleu"),
    test_scoring=f"--metrics sari,{_CASELESS_BLEU}",
    columns={"sari": "SARI", "bleu": "BLEU"},
)

STUDIES = (FLOOR_TERMS, FLOOR_LENGTH, FLOOR_SLOTS, FLOOR_SARI)
