"""The timed studies, which test the defaults of `dorb` and `apdc` against continued MLE."""

from dataclasses import replace

from studies.catalog.papers import JUDGES, NO_ROUNDS, QUESTIONS, SUMMARIES, WEBNLG
from studies.design import SEEDS, TimedMethod, TimedStudy


def control(rewards: str, updates: int, rates: tuple[float, ...], seeds: int = 1) -> TimedMethod:
    """Continued MLE, under our criterion so that the rewards choose its checkpoint too."""
    flags = f"--criterion dorb --mle-weight 1 --rewards {rewards} {NO_ROUNDS}"
    return TimedMethod("control", "Control", flags, seeds, updates=updates, rates=rates)


def _by_default(
    criterion: str, flags: str, updates: int, rates: tuple[float, ...], seeds: int = 1
) -> TimedMethod:
    flags = f"--criterion {criterion} {flags}".rstrip()
    return TimedMethod(criterion, f"`{criterion}`", flags, seeds, updates=updates, rates=rates)


TIMED_MULTI30K = TimedStudy(
    name="timed_multi30k",
    methods=(
        control("bleu,chrf", updates=1980, rates=(1e-4, 3e-4), seeds=SEEDS),
        _by_default("dorb", "", updates=660, rates=(1e-4,), seeds=SEEDS),
        TimedMethod(
            "dorb_8",
            "`dorb`, 8 samples of 32",
            "--criterion dorb --samples 8",
            updates=900,
            rates=(1e-4,),
            batch_size=32,
        ),
        _by_default("apdc", "", updates=360, rates=(1e-4,), seeds=SEEDS),
    ),
    batch_size=64,
    # By default a run's own rewards choose, which differ among these rows, and one is harmful.
    selection="--best-checkpoint-metric reward_bleu",
    valid_scoring="--lang de --metrics bleu,chrf",
    judged_on=("bleu", "chrf"),
    test_scoring="--lang de --metrics bleu,chrf,ter",
    columns={"bleu": "BLEU", "chrf": "chrF", "ter": "TER"},
)

_HARMED = "--criterion dorb --rewards bleu,chrf,studies.harmful:brevity --bandit-metrics bleu,chrf"

TIMED_HARM = replace(
    TIMED_MULTI30K,
    name="timed_harm",
    extends=TIMED_MULTI30K.name,
    methods=(
        TIMED_MULTI30K.method("dorb"),
        TimedMethod("harmed", "With the harmful arm", _HARMED, SEEDS, updates=660, rate_of="dorb"),
    ),
)

_TEXT_METRICS = "bleu,chrf,rouge_l,ter"

TIMED_WEBNLG = TimedStudy(
    name="timed_webnlg",
    methods=(
        control(_TEXT_METRICS, updates=1000, rates=(3e-5, 1e-4), seeds=SEEDS),
        _by_default(
            "dorb", f"--rewards {_TEXT_METRICS}", updates=270, rates=(3e-5, 1e-4), seeds=SEEDS
        ),
    ),
    batch_size=32,
    penalties=(1, 1.5),
    valid_scoring=f"--protocol webnlg2017 --metrics {_TEXT_METRICS}",
    judged_on=tuple(_TEXT_METRICS.split(",")),
    test_scoring=WEBNLG.test_scoring,
    columns={
        f"{metric}_{subset}": heading + suffix
        for subset, suffix in (("seen", ""), ("unseen", ", unseen"))
        for metric, heading in (
            ("bleu", "BLEU"),
            ("meteor", "METEOR"),
            ("ter", "TER"),
            ("rouge_l", "ROUGE-L"),
            ("chrf", "chrF"),
        )
    },
)

_CASELESS = "bleu:lowercase=true,chrf"  # the protocol's BLEU ignores case too

TIMED_WEBNLG_BLEU = replace(
    TIMED_WEBNLG,
    name="timed_webnlg_bleu",
    extends=TIMED_WEBNLG.name,
    methods=(
        replace(control(_CASELESS, 1000, (1e-4,), SEEDS), name="control_bleu"),
        replace(
            _by_default("dorb", f"--rewards {_CASELESS}", 300, (1e-4,), SEEDS), name="dorb_bleu"
        ),
    ),
    judged_on=("bleu", "chrf"),
)

# Half precision makes the learned rewards affordable on a CPU. The test set is scored in float32.
_QUESTION_REWARDS = ",".join(["rouge_l", *(f"{x}:precision=bf16" for x in JUDGES.split(","))])

TIMED_QUESTIONS = TimedStudy(
    name="timed_questions",
    methods=(
        control(_QUESTION_REWARDS, updates=2400, rates=(3e-4,), seeds=SEEDS),
        _by_default(
            "dorb", f"--rewards {_QUESTION_REWARDS}", updates=300, rates=(3e-4,), seeds=SEEDS
        ),
    ),
    batch_size=16,
    penalties=(1, 2),
    valid_scoring=f"--protocol squad --metrics {_QUESTION_REWARDS}",
    judged_on=QUESTIONS.judged_on,
    test_scoring=QUESTIONS.test_scoring,
    columns=QUESTIONS.columns,
)

_ROUGES = "rouge_1,rouge_lsum"

TIMED_SUMMARIES = TimedStudy(
    name="timed_summaries",
    methods=(
        control(_ROUGES, updates=1020, rates=(3e-4, 1e-3), seeds=SEEDS),
        _by_default("dorb", f"--rewards {_ROUGES}", updates=150, rates=(3e-4, 1e-3), seeds=SEEDS),
    ),
    batch_size=32,
    penalties=(1, 3),
    valid_scoring=f"--protocol cnndm --metrics {_ROUGES}",
    judged_on=("rouge_1", "rouge_lsum"),
    test_scoring=SUMMARIES.test_scoring,
    columns=SUMMARIES.columns,
)

STUDIES = (
    TIMED_MULTI30K,
    TIMED_HARM,
    TIMED_WEBNLG,
    TIMED_WEBNLG_BLEU,
    TIMED_QUESTIONS,
    TIMED_SUMMARIES,
)
