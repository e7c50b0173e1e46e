"""Whole runs: which model `checkpoint_best.pt` holds, and what the run says of it."""

import json
import logging
import re
import shutil
from types import SimpleNamespace

import pytest
import sacrebleu
import torch
from fairseq.tasks import FairseqTask

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.launch import best_checkpoint, launch
from dorb_fairseq.schedules.curriculum import Curriculum
from dorb_fairseq.training import stopwatch
from dorb_fairseq.training.validation import ValidationSubset
from tests import toy

pytestmark = pytest.mark.slow

CATS = f"--criterion scst --rewards {toy.REWARDS}:cats"
# A bandit whose arms both ignore its goal.
CATS_FOR_CHRF = f"{CATS},{toy.REWARDS}:cats:name=more --reward-schedule sm --bandit-metrics chrf"
REFERENCES = [[target for _, target in toy.copy_pairs(12, seed=2)]]


@pytest.fixture
def start(copy_data, fine_tune):
    return toy.parse(copy_data, fine_tune).finetune_from_model


def outputs(data, checkpoint, flags="--beam 5"):
    return [text for _, text in sorted(toy.generate(data, checkpoint, flags).items())]


def sacrebleu_scores(texts):
    bleu, chrf = sacrebleu.corpus_bleu(texts, REFERENCES), sacrebleu.corpus_chrf(texts, REFERENCES)
    return {"bleu": bleu.score, "chrf": chrf.score}


def judged(folder):
    return {x["update"]: x["scores"] for x in toy.verdict(folder)["candidates"]}


def test_a_ruinous_rate_hands_back_the_start(copy_data, fine_tune, start, tmp_path, caplog, capsys):
    caplog.set_level(logging.INFO)
    last = toy.train(copy_data, tmp_path, f"{fine_tune} --criterion dorb --lr 0.1 --max-update 4")
    closing = [r.getMessage() for r in caplog.records if r.name.endswith("launch.launch")]
    toy.assert_same_weights(tmp_path / "checkpoint_best.pt", start)

    before = sacrebleu_scores(outputs(copy_data, tmp_path / "checkpoint_best.pt"))
    after = sacrebleu_scores(outputs(copy_data, last))
    assert judged(tmp_path) == {0: pytest.approx(before), 4: pytest.approx(after)}
    assert closing[0] == "Nothing beat the start. checkpoint_best.pt is the starting model."
    assert re.match(f" +chrf +{before['chrf']:.2f} -> +{after['chrf']:.2f}", closing[3])
    assert closing[-1] == "Training made the model worse. Try --lr 0.005 in a new --save-dir."

    capsys.readouterr()
    assert main(["report", str(tmp_path)]) == 0
    assert "\n".join(closing) in capsys.readouterr().out
    settings = json.loads((tmp_path / "progress.json").read_text())["settings"]
    assert [settings[x] for x in ("lr", "seed", "batch_size", "start")] == [0.1, 1, 8, start]


def test_the_report_shows_the_largest_losses_after_resuming(copy_data, fine_tune, tmp_path):
    for updates in (2, 4):
        flags = f"{fine_tune} --criterion dorb --lr 0.1 --max-len-b 12 --max-update {updates}"
        last = toy.train(copy_data, tmp_path, flags)
    before, after = (
        outputs(copy_data, model, "--beam 5 --max-len-b 12")
        for model in (tmp_path / "checkpoint_best.pt", last)
    )
    rows = [
        (right, old, new, [sacrebleu.sentence_chrf(x, [right]).score for x in (old, new)])
        for right, old, new in zip(*REFERENCES, before, after, strict=True)
    ]
    losses = sorted((x for x in rows if x[3][1] < x[3][0]), key=lambda x: x[3][1] - x[3][0])
    found = toy.verdict(tmp_path)["extremes"]["chrf"]
    assert found["worse"] == len(losses) > 5
    shown = [(x["reference"], x["before"], x["after"], x["scores"]) for x in found["losses"]]
    assert shown == [(*texts, pytest.approx(scores)) for *texts, scores in losses[:5]]
    assert main(["report", str(tmp_path)]) == 0
    assert f"Before, {losses[0][3][0]:.2f}" in (tmp_path / "report.html").read_text()


def test_candidates_come_within_an_epoch_in_a_fifth_of_its_time(
    copy_data, fine_tune, tmp_path, monkeypatch
):
    # On this clock a batch takes a second, and judging a model takes a second and a half.
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = clock.monotonic = lambda: clock.now
    for module in (stopwatch, best_checkpoint, launch):
        monkeypatch.setattr(module, "time", clock)
    train_step, measure = FairseqTask.train_step, ValidationSubset.measure

    def step_and_ruin_late(task, model, update_num, **kwargs):
        clock.now += 1
        if update_num == 35:
            model.decoder.output_projection.weight.data.zero_()
        return train_step(task, model=model, update_num=update_num, **kwargs)

    def measure_slowly(subset):
        clock.now += 1.5 * bool(subset._beam)
        return measure(subset)

    monkeypatch.setattr(FairseqTask, "train_step", step_and_ruin_late)
    monkeypatch.setattr(ValidationSubset, "measure", measure_slowly)
    flags = f"{fine_tune} {CATS} --batch-size 2 --lr 3e-3 --bandit-round 5 --max-update 36"
    toy.train(copy_data, tmp_path, f"{flags} --max-len-b 12 --validate-interval-updates 2000")

    cats = {update: scores["cats"] for update, scores in judged(tmp_path).items()}
    assert list(cats) == [0, 10, 20, 30, 36]
    assert clock.now / 5 > 3 * 1.5
    best = tmp_path / "checkpoint_best.pt"
    assert 0 < toy.updates_of(best) == max(cats, key=cats.get) < 36
    texts = [text.split() for text in outputs(copy_data, best, "--beam 5 --max-len-b 12")]
    shares = [words.count("cat") / len(words) for words in texts]
    assert sum(shares) / 12 == pytest.approx(max(cats.values()))


def test_a_tie_keeps_the_earlier_model(copy_data, fine_tune, start, tmp_path):
    toy.train(copy_data, tmp_path, f"{fine_tune} {CATS} --lr 1e-7 --max-update 2")
    assert judged(tmp_path)[0] == judged(tmp_path)[2]
    toy.assert_same_weights(tmp_path / "checkpoint_best.pt", start)
    assert "Raise --max-update to go on" in toy.verdict(tmp_path)["advice"]


@pytest.mark.parametrize(
    "flags", ["--beam 2 --min-len 5", '--eval-bleu --eval-bleu-args {"beam":2,"min_len":5}']
)
def test_candidates_are_decoded_as_the_user_says(copy_data, fine_tune, start, tmp_path, flags):
    toy.train(copy_data, tmp_path, f"{fine_tune} --criterion dorb --max-update 1 {flags}")
    expected = sacrebleu_scores(outputs(copy_data, start, "--beam 2 --min-len 5"))
    assert judged(tmp_path)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "kept"),
    [("", 9), ("loss", 0), ("reward_chrf", 0), ("reward_ter", 0), ("reward_cats", 9),
     ("chrf", 0), ("ter", 0), ("cats", 9), ("mean", 9)],
)  # fmt: skip
def test_a_named_metric_decides(copy_data, fine_tune, tmp_path, metric, kept):
    flags = f"{fine_tune} {CATS} --bandit-metrics chrf,ter --lr 5e-3 --max-update 9 --max-len-b 12"
    toy.train(copy_data, tmp_path, f"{flags} {metric and '--best-checkpoint-metric'} {metric}")
    assert toy.updates_of(tmp_path / "checkpoint_best.pt") == kept
    assert toy.verdict(tmp_path)["metric"] == (metric or "rewards")


def test_the_advice_goes_by_the_goals_and_the_verdict_shows_all(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} {CATS_FOR_CHRF} --lr 1e-2 --max-update 11 --max-len-b 12"
    toy.train(copy_data, tmp_path, flags)
    verdict = toy.verdict(tmp_path)
    assert verdict["intervals"]["cats"][0] > 0 > verdict["intervals"]["chrf"][1]
    assert verdict["advice"].startswith("Training made the model worse.")  # and bought nothing


def test_a_best_score_that_went_by_the_arms_is_judged_anew(copy_data, fine_tune, start, tmp_path):
    flags = f"{fine_tune} {CATS_FOR_CHRF} --lr 5e-3 --max-len-b 12"
    with pytest.MonkeyPatch.context() as patch:  # as the first release chose
        patch.setattr(Curriculum, "goals", {"cats": 1.0, "more": 1.0})
        toy.train(copy_data, tmp_path, f"{flags} --max-update 9")
    assert toy.updates_of(tmp_path / "checkpoint_best.pt") == 9
    toy.train(copy_data, tmp_path, f"{flags} --max-update 10")
    toy.assert_same_weights(tmp_path / "checkpoint_best.pt", start)


def test_a_best_score_belongs_to_its_metric(copy_data, fine_tune, start, tmp_path):
    flags = f"{fine_tune} {CATS} --lr 5e-3 --max-len-b 12"
    best, by = tmp_path / "checkpoint_best.pt", "--best-checkpoint-metric"
    toy.train(copy_data, tmp_path, f"{flags} {by} loss --max-update 7")
    toy.train(copy_data, tmp_path, f"{flags} --max-update 8")  # still by loss
    assert toy.updates_of(best) == 0
    toy.train(copy_data, tmp_path, f"{flags} {by} reward_mean --max-update 9")
    assert toy.updates_of(best) >= 8
    toy.train(copy_data, tmp_path, f"{flags} {by} loss --max-update 10")
    toy.assert_same_weights(best, start)

    unbroken = toy.train(copy_data, tmp_path / "unbroken", f"{flags} --max-update 10")
    toy.assert_same_weights(tmp_path / "checkpoint_last.pt", unbroken)


def test_a_stock_criterions_best_score_belongs_to_its_metric_too(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} --criterion label_smoothed_cross_entropy --report-accuracy"
    by_accuracy = "--best-checkpoint-metric accuracy --maximize-best-checkpoint-metric"
    toy.train(copy_data, tmp_path, f"{flags} --max-update 1 {by_accuracy}")
    toy.train(copy_data, tmp_path, f"{flags} --max-update 2 --maximize-best-checkpoint-metric")
    assert toy.updates_of(tmp_path / "checkpoint_best.pt") == 2  # a loss is under an accuracy
    assert toy.updates_of(tmp_path / "checkpoint_best.pt.1") == 1


def test_a_second_validation_set_leaves_the_best_score(copy_data, fine_tune, tmp_path):
    toy.train(copy_data, tmp_path, f"{fine_tune} --max-update 1")
    toy.train(copy_data, tmp_path, f"{fine_tune} --max-update 3 --lr 1 --valid-subset valid,valid")
    assert toy.updates_of(tmp_path / "checkpoint_best.pt") == 1


def test_a_best_checkpoint_that_is_ahead_of_the_last_is_kept(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} {CATS} --lr 5e-3 --max-len-b 12 --save-interval-updates 3"
    toy.train(copy_data, tmp_path, f"{flags} --max-update 9")
    best = (tmp_path / "checkpoint_best.pt").read_bytes()
    assert toy.verdict(tmp_path)["kept"] > 3
    shutil.copy(tmp_path / "checkpoint_1_3.pt", tmp_path / "checkpoint_last.pt")
    toy.train(copy_data, tmp_path, f"{flags} --max-update 4")
    assert (tmp_path / "checkpoint_best.pt").read_bytes() == best
    assert toy.verdict(tmp_path)["kept"] == toy.updates_of(tmp_path / "checkpoint_best.pt")


@pytest.mark.parametrize(
    ("ending", "last"),
    [
        ("--max-epoch 1", 2),
        ("--lr 1e-3,1e-9 --stop-min-lr 1e-8", 6),
        ("--stop-time-hours 1e-9", 1),
        ("--lr 0.1 --validate-interval 1 --patience 2", 4),
    ],
)
def test_the_end_is_judged_however_it_comes(copy_data, fine_tune, tmp_path, ending, last):
    flags = f"{fine_tune} --criterion dorb --batch-size 48 --max-len-b 12 --max-epoch 3 {ending}"
    toy.train(copy_data, tmp_path, flags)
    assert toy.verdict(tmp_path)["is_final"]
    assert max(judged(tmp_path)) == toy.updates_of(tmp_path / "checkpoint_last.pt") <= last
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    toy.train(copy_data, tmp_path, flags)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_no_model_is_judged_without_validation(copy_data, fine_tune, tmp_path):
    toy.train(copy_data, tmp_path, f"{fine_tune} {CATS} --max-update 2 --disable-validation")
    assert [path.name for path in tmp_path.glob("*.pt")] == ["checkpoint_last.pt"]
    assert toy.verdict(tmp_path) is None


def test_the_kept_start_generates_and_fine_tunes(copy_data, fine_tune, start, tmp_path):
    toy.train(copy_data, tmp_path / "a", f"{fine_tune} {CATS} --lr 1e-7 --max-update 1")
    best = tmp_path / "a/checkpoint_best.pt"
    assert torch.load(best)["extra_state"]["best"] == 0
    flags = f"{toy.TRANSFORMER} {CATS} --restore-file {best} --max-update 1"
    toy.train(copy_data, tmp_path / "b", flags)
    assert judged(tmp_path / "b")[0] == judged(tmp_path / "a")[0]


def test_other_validation_inputs_are_judged_anew(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} --criterion dorb --max-len-b 12"
    toy.train(copy_data, tmp_path / "run", f"{flags} --max-update 1")
    before = judged(tmp_path / "run")[0]
    splits = {"train": toy.copy_pairs(88, seed=1), "valid": toy.copy_pairs(12, seed=3)}
    other = toy.binarize(tmp_path / "other", splits)
    toy.train(other, tmp_path / "run", f"{flags} --max-update 2")
    toy.train(other, tmp_path / "new", f"{flags} --max-update 1")
    assert judged(tmp_path / "run")[0] == judged(tmp_path / "new")[0] != before


def test_a_start_is_known_by_its_content(copy_data, start, tmp_path):
    first, moved, run = tmp_path / "first.pt", tmp_path / "moved.pt", tmp_path / "run"
    shutil.copy(start, first)
    flags = f"{toy.TRANSFORMER} {CATS} --lr 5e-3 --max-len-b 12 --finetune-from-model"
    toy.train(copy_data, run, f"{flags} {first} --max-update 9")
    before = judged(run)[0]
    first.rename(moved)
    shutil.copy(run / "checkpoint_last.pt", first)
    with pytest.raises(DorbError, match="did not start from the model that is now in"):
        toy.train(copy_data, run, f"{flags} {first} --max-update 10")
    toy.train(copy_data, run, f"{flags} {moved} --max-update 10 --best-valid-size 500")
    assert judged(run)[0] == before


def test_going_back_happens_once_and_the_verdict_stays_true(copy_data, fine_tune, tmp_path):
    flags = f"{toy.TRANSFORMER} {CATS} --lr 5e-3 --max-len-b 12 --save-interval-updates 3"
    toy.train(copy_data, tmp_path, f"{fine_tune} {flags} --max-update 6")
    best, scores = (tmp_path / "checkpoint_best.pt").read_bytes(), judged(tmp_path)[6]
    assert toy.verdict(tmp_path)["kept"] == 6

    # Samples of one token teach little, so the second model of update 6 is the worse.
    flags += f" --restore-file {tmp_path}/checkpoint_1_3.pt --sample-max-len-a 0"
    toy.train(copy_data, tmp_path, f"{flags} --sample-max-len-b 1 --max-update 6")
    assert ((tmp_path / "checkpoint_best.pt").read_bytes(), judged(tmp_path)[6]) == (best, scores)
    written = (tmp_path / "checkpoint_1_6.pt").stat().st_mtime_ns
    assert toy.updates_of(toy.train(copy_data, tmp_path, f"{flags} --max-update 7")) == 7
    assert (tmp_path / "checkpoint_1_6.pt").stat().st_mtime_ns == written


def test_a_diverged_run_says_so_and_keeps_the_start(copy_data, fine_tune, start, tmp_path):
    with pytest.raises(DorbError, match=r"not finite after update \d. Try --lr 5e\+10"):
        toy.train(copy_data, tmp_path, f"{fine_tune} --criterion dorb --lr 1e12 --max-update 9")
    assert toy.verdict(tmp_path)["advice"].startswith("Training diverged.")
    toy.assert_same_weights(tmp_path / "checkpoint_best.pt", start)
