"""Every study. Flags are spelled out, so that a change of defaults does not change a study."""

from studies.design import SEEDS, Method, Study

_CONTROL = Method("control", "Control", "--criterion label_smoothed_cross_entropy", SEEDS)

WEBNLG = Study(
    name="webnlg",
    recipe="webnlg",
    methods=(_CONTROL,),
    updates=200,
    batch_size=16,
    rates=(2e-5, 1e-4),
    valid_scoring="--protocol webnlg2017 --metrics bleu,rouge_l,chrf",
    judged_on=("bleu", "rouge_l", "chrf"),
    test_scoring="--protocol webnlg2017 --metrics bleu,meteor,ter,rouge_l,chrf",
    columns={"bleu_seen": "BLEU"},
)

STUDIES = {study.name: study for study in (WEBNLG,)}
