"""The studies of the papers' methods.

A flag that a row leaves out has its default: pin it here before changing that.
"""

from dataclasses import replace

from studies.design import SEEDS, Method, PaperStudy

_CROSS_ENTROPY = "--criterion label_smoothed_cross_entropy"
NO_ROUNDS = "--bandit-round 100000 --bandit-valid-size 8"  # where no bandit reads them

# The papers' settings, which the defaults of `dorb` and `apdc` need not be.
_PLAIN_RL = (
    "--samples 1 --sample-temperature 1 --reward-level sentence --average-weights none "
    "--bandit-feedback level --mle-weight 0"
)
_DORB = f"--criterion dorb --advantage greedy {_PLAIN_RL}"
_SLIDES = f"--criterion apdc --advantage rollout --rollouts 4 {_PLAIN_RL}"
_PRIOR = "--apdc-beta 0.05 --prior-reference-share 0.9"
_APG = f"{_SLIDES} --prior none"
_PDC = f"{_SLIDES} --prior fixed {_PRIOR}"
_APDC = f"{_SLIDES} --prior adaptive {_PRIOR} --apdc-alpha 5"

_GAIN = "--bandit-feedback gain"
_OVERLAPS = f"{_DORB} --rewards rouge_l,bleu,chrf --reward-schedule"
_WEBNLG_ROUNDS = (
    "--bandit-gamma 0.15 --bandit-round 10 --controller-round 30 --bandit-valid-size 96"
)


def _alone(reward: str, title: str) -> Method:
    flags = f"{_DORB} --rewards {reward} --reward-schedule weighted {NO_ROUNDS}"
    return Method(reward.partition(":")[0], f"{title} alone", flags)


WEBNLG = PaperStudy(
    name="webnlg",
    methods=(
        Method("control", "Control", _CROSS_ENTROPY, SEEDS),
        _alone("rouge_l", "ROUGE-L"),
        _alone("bleu", "BLEU"),
        _alone("chrf", "chrF"),
        Method("alternate", "Alternating", f"{_OVERLAPS} alternate {NO_ROUNDS}", SEEDS),
        Method("weighted", "Weighted", f"{_OVERLAPS} weighted {NO_ROUNDS}"),
        Method("sm", "SM", f"{_OVERLAPS} sm {_WEBNLG_ROUNDS}", SEEDS),
        Method("hm", "HM", f"{_OVERLAPS} hm {_WEBNLG_ROUNDS}", SEEDS),
        Method("sm_gain", "SM with `gain`", f"{_OVERLAPS} sm {_WEBNLG_ROUNDS} {_GAIN}", SEEDS),
    ),
    updates=240,
    batch_size=32,
    rates=(1e-5, 5e-5),
    valid_scoring="--protocol webnlg2017 --metrics bleu,rouge_l,chrf",
    judged_on=("bleu", "rouge_l", "chrf"),
    test_scoring="--protocol webnlg2017 --metrics bleu,meteor,ter,rouge_l,chrf",
    columns={
        "bleu_seen": "BLEU",
        "meteor_seen": "METEOR",
        "ter_seen": "TER",
        "rouge_l_seen": "ROUGE-L",
        "chrf_seen": "chrF",
        "bleu_unseen": "BLEU, unseen",
    },
)

# On a CPU that has bf16, it takes 0.6 of the time, and moves a probability by 0.001 on average.
_ENTAILMENT = "entailment:model=cross-encoder/nli-MiniLM2-L6-H768:cap=false:precision=bf16"
_PAPERS_ARMS = f"{_DORB} --rewards rouge_l,bleu,{_ENTAILMENT} --reward-schedule"

ENTAILMENT = replace(
    WEBNLG,
    name="entailment",
    methods=(
        Method("control", "Control", _CROSS_ENTROPY),
        _alone(_ENTAILMENT, "Entailment"),
        Method("alternate", "Alternating", f"{_PAPERS_ARMS} alternate {NO_ROUNDS}"),
        Method("sm", "SM", f"{_PAPERS_ARMS} sm {_WEBNLG_ROUNDS}"),
        Method("hm", "HM", f"{_PAPERS_ARMS} hm {_WEBNLG_ROUNDS}"),
    ),
    batch_size=8,
    valid_scoring=f"--protocol webnlg2017 --metrics bleu,rouge_l,{_ENTAILMENT}",
    judged_on=("bleu", "rouge_l", "entailment"),
    test_scoring=f"--protocol webnlg2017 --learned {_ENTAILMENT}",
    columns={
        "bleu_seen": "BLEU",
        "meteor_seen": "METEOR",
        "ter_seen": "TER",
        "rouge_l_seen": "ROUGE-L",
        "entailment_seen": "Entailment",
    },
)

_BLEU = f"--rewards bleu --bleu-reference-scale 1.15 {NO_ROUNDS}"
_MULTI30K_SM = "--reward-schedule sm --bandit-gamma 0.15 --bandit-round 10 --bandit-valid-size 200"
_MULTI30K_BANDIT = f"--rewards bleu,chrf --bleu-reference-scale 1.15 {_MULTI30K_SM}"

MULTI30K = PaperStudy(
    name="multi30k",
    methods=(
        Method("control", "Control", _CROSS_ENTROPY, SEEDS),
        Method("scst", "SCST", f"--criterion scst {_BLEU}"),
        Method("mixer", "MIXER", f"--criterion mixer --mixer-step 3 --mixer-interval 16 {_BLEU}"),
        Method("rl4nmt", "RL4NMT", f"--criterion rl4nmt {_BLEU}"),
        Method("apg", "APG", f"{_APG} {_BLEU}", SEEDS),
        Method("apg_pdc", "APG+PDC", f"{_PDC} {_BLEU}", SEEDS),
        Method("apg_apdc", "APG+APDC", f"{_APDC} {_BLEU}", SEEDS),
        Method("sm_apdc", "SM over APG+APDC", f"{_APDC} {_MULTI30K_BANDIT}", SEEDS),
    ),
    updates=300,
    batch_size=32,
    rates=(5e-5, 2e-4),
    valid_scoring="--metrics bleu",
    judged_on=("bleu",),
    test_scoring="--metrics bleu,chrf,ter",
    columns={"bleu": "BLEU", "chrf": "chrF", "ter": "TER"},
)

_WITH_HARM = (
    f"{_DORB} --mle-weight 0.1 --bleu-reference-scale 1 "
    "--rewards bleu,chrf,studies.harmful:brevity --bandit-metrics bleu,chrf --reward-schedule"
)
# In shorter rounds, Adam's momentum would carry one arm's effect into the next arm's score.
_HARM_ROUNDS = "--bandit-gamma 0.15 --bandit-round 10 --controller-round 30 --bandit-valid-size 100"

HARM = replace(
    MULTI30K,
    name="harm",
    methods=(
        Method("alternate", "Alternating", f"{_WITH_HARM} alternate {NO_ROUNDS}", SEEDS),
        Method("control", "Control", _CROSS_ENTROPY),
        Method("sm", "SM with `level`", f"{_WITH_HARM} sm {_HARM_ROUNDS}", SEEDS),
        Method("sm_gain", "SM with `gain`", f"{_WITH_HARM} sm {_HARM_ROUNDS} {_GAIN}", SEEDS),
        Method("hm", "HM", f"{_WITH_HARM} hm {_HARM_ROUNDS}", SEEDS),
    ),
    updates=1600,  # 160 rounds: Exp3 has only begun to move after 80
    batch_size=8,
    valid_scoring="--metrics bleu,chrf",
    judged_on=("bleu", "chrf"),
)

# `qpp` is a folder in the work folder: studies/README.md says how to train it.
JUDGES = "qpp:model=qpp,qap:model=distilbert/distilbert-base-cased-distilled-squad:max_length=96"
_QUESTIONS_SM = (
    f"{_DORB} --rewards rouge_l,{JUDGES} --reward-schedule sm --bandit-gamma 0.1 "
    "--bandit-round 10 --bandit-valid-size 64"
)

QUESTIONS = PaperStudy(
    name="questions",
    methods=(Method("control", "Control", _CROSS_ENTROPY), Method("sm", "SM", _QUESTIONS_SM)),
    updates=300,
    batch_size=16,
    rates=(2e-4, 1e-3),
    valid_scoring=f"--protocol squad --metrics rouge_l,{JUDGES}",
    judged_on=("rouge_l", "qpp", "qap"),
    test_scoring=f"--protocol squad --learned {JUDGES}",
    columns={
        "qap": "QAP",
        "qpp": "QPP",
        "rouge_l": "ROUGE-L",
        "bleu_4": "BLEU-4",
        "meteor": "METEOR",
        "qbleu": "Q-BLEU1",
    },
)

CAPTIONS = PaperStudy(
    name="captions",
    methods=(
        Method("control", "Control", _CROSS_ENTROPY),
        Method("apg_apdc", "APG+APDC", f"{_APDC} --rewards cider {NO_ROUNDS}"),
    ),
    updates=600,
    batch_size=16,
    rates=(2e-4, 1e-3),
    valid_scoring="--protocol coco --metrics cider",
    judged_on=("cider",),
    test_scoring="--protocol coco",
    columns={"cider": "CIDEr-D", "bleu_4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L"},
)

SUMMARIES = PaperStudy(
    name="summaries",
    methods=(
        Method("control", "Control", _CROSS_ENTROPY),
        Method(
            "apg_apdc", "APG+APDC", f"{_APDC} --rewards rouge_lsum --rollout-stride 10 {NO_ROUNDS}"
        ),
    ),
    updates=400,
    batch_size=8,
    rates=(2e-4, 1e-3),
    valid_scoring="--protocol cnndm --metrics rouge_lsum",
    judged_on=("rouge_lsum",),
    test_scoring="--protocol cnndm",
    columns={"rouge_lsum": "ROUGE-Lsum", "rouge_1": "ROUGE-1", "rouge_2": "ROUGE-2"},
)

STUDIES = (WEBNLG, ENTAILMENT, MULTI30K, HARM, QUESTIONS, CAPTIONS, SUMMARIES)
