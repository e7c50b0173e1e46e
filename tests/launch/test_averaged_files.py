"""Whole runs under `--average-weights recent`."""

import logging
import shutil
from types import SimpleNamespace

import pytest
import sacrebleu
import torch

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.launch.best_checkpoint import BestCheckpoint
from tests import forking, toy

pytestmark = pytest.mark.slow

ON = "--average-weights recent"
TRAINING = "--criterion scst --rewards chrf --mle-weight 0.9 --max-len-b 12"
# Two epochs of 11 updates improve the model. The next update ruins it, and is not in the average.
RUINED = f"{TRAINING} --lr 3e-3,3e-3,0.3 --max-update 23 --validate-interval-updates 23"
BEST, LAST = "checkpoint_best.pt", "checkpoint_last.pt"


def judged(folder):
    """Averages are named by the negative of their update."""
    found = toy.verdict(folder)["candidates"]
    return {x["update"] * (-1 if x.get("is_average") else 1): x["scores"]["chrf"] for x in found}


def generated_chrf(data, checkpoint):
    outputs = toy.generate(data, checkpoint, "--beam 5 --max-len-b 12")
    references = [target for _, target in toy.copy_pairs(12, seed=2)]
    return sacrebleu.corpus_chrf([outputs[x] for x in range(12)], [references]).score


def mean_of(checkpoints):
    """In closed form: the k-th counts k (k + 1)."""
    models = [toy.trained_weights(path) for path in checkpoints]
    counts = [k * (k + 1) for k in range(1, len(models) + 1)]
    return {
        name: sum(c * x[name] for c, x in zip(counts, models, strict=True)) / sum(counts)
        for name in models[0]
    }


def numbered(folder):
    return sorted(folder.glob("checkpoint_?_*.pt"), key=toy.updates_of)


def assert_same_run(one, other):
    toy.assert_same_weights(one, other)
    means = [torch.load(path)["extra_state"]["dorb"]["average"] for path in (one, other)]
    torch.testing.assert_close(*means, rtol=0, atol=0)


@pytest.fixture(scope="module")
def fine_tune(copy_data, tmp_path_factory):
    """From a model so poor that a few updates surely improve it."""
    flags = f"{toy.TRANSFORMER} --lr 5e-3 --max-update 20 --disable-validation"
    checkpoint = toy.train(copy_data, tmp_path_factory.mktemp("poor"), flags)
    return f"{toy.TRANSFORMER} --finetune-from-model {checkpoint} --validate-interval 99"


@pytest.fixture(scope="module")
def ruined(copy_data, fine_tune, tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("ruined"), f"{fine_tune} {RUINED} {ON}"
    toy.train(copy_data, folder, flags)
    return SimpleNamespace(folder=folder, flags=flags, best=folder / BEST, last=folder / LAST)


@pytest.mark.usefixtures("on_any_cpu_bfloat16")
@pytest.mark.parametrize("more", ["", "--bf16", "--store-ema --best-checkpoint-metric loss"])
def test_the_best_is_the_mean_of_a_plain_runs_checkpoints(copy_data, fine_tune, tmp_path, more):
    flags, plain = f"{fine_tune} {RUINED} {more}", tmp_path / "plain"
    last = toy.train(copy_data, plain, f"{flags} --save-interval-updates 5 --disable-validation")
    toy.assert_same_weights(toy.train(copy_data, tmp_path, f"{flags} {ON}"), last)
    torch.testing.assert_close(toy.trained_weights(tmp_path / BEST), mean_of(numbered(plain)))
    assert toy.run_log(tmp_path) == toy.run_log(plain)
    assert "average" not in torch.load(last)["extra_state"]["dorb"]


def test_tied_weights_are_averaged_under_each_name(copy_data, tmp_path):
    flags = f"{toy.TRANSFORMER} --share-all-embeddings {RUINED} --validate-interval 99"
    flags += " --best-checkpoint-metric loss"
    plain = tmp_path / "plain"
    toy.train(copy_data, plain, f"{flags} --save-interval-updates 5 --disable-validation")
    toy.train(copy_data, tmp_path, f"{flags} {ON}")
    torch.testing.assert_close(toy.trained_weights(tmp_path / BEST), mean_of(numbered(plain)))


def test_both_last_models_are_judged_as_generated(copy_data, ruined):
    scores = judged(ruined.folder)
    assert list(scores) == [0, -23, 23]
    assert scores[-23] == pytest.approx(generated_chrf(copy_data, ruined.best))
    assert scores[23] == pytest.approx(generated_chrf(copy_data, ruined.last))
    assert ruined.best.stat().st_size < 1.02 * ruined.last.stat().st_size


def test_the_verdict_names_the_average(copy_data, ruined, tmp_path, caplog, capsys):
    headline = f"The best of 3 models is the average up to update 23. {BEST} is that model."
    caplog.set_level(logging.INFO)
    shutil.copytree(ruined.folder, tmp_path, dirs_exist_ok=True)
    toy.train(copy_data, tmp_path, ruined.flags)
    assert headline in caplog.messages
    assert main(["report", str(tmp_path)]) == 0
    assert headline in capsys.readouterr().out
    assert "The average up to update 23</th>" in (tmp_path / "report.html").read_text()


def test_a_worse_average_leaves_the_start(copy_data, ruined, tmp_path):
    flags = f"{toy.TRANSFORMER} {TRAINING} {ON} --finetune-from-model {ruined.best}"
    toy.train(copy_data, tmp_path, f"{flags} --lr 0.3 --max-update 10")
    assert list(judged(tmp_path))[-2:] == [-10, 10]
    toy.assert_same_weights(tmp_path / BEST, ruined.best)


def test_on_the_way_the_average_stands_in_for_the_raw_model(
    copy_data, fine_tune, tmp_path, monkeypatch
):
    monkeypatch.setattr(BestCheckpoint, "is_affordable", lambda self: True)
    flags = f"{fine_tune} {TRAINING} {ON} --bandit-round 5 --max-update 21 --validate-interval 1"
    toy.train(copy_data, tmp_path, f"{flags} --no-save")
    # At 5 there is no average yet. At 11, which ends an epoch, and at 21 it has not changed.
    assert list(judged(tmp_path)) == [0, 5, -10, 11, -15, -20, 21]
    assert not list(tmp_path.glob("*.pt"))


def test_the_rates_schedule_and_patience_follow_the_raw_model(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} {TRAINING} --lr 2e-2 --batch-size 16 --validate-interval 1 --max-epoch 9"
    flags += " --lr-scheduler reduce_lr_on_plateau --lr-shrink 0.8 --patience 3"
    flags += " --validate-interval-updates 999"  # or the clock would choose further candidates
    plain = toy.train(copy_data, tmp_path / "plain", flags)
    toy.assert_same_weights(toy.train(copy_data, tmp_path, f"{flags} {ON}"), plain)
    raw = {update: x for update, x in judged(tmp_path).items() if update >= 0}
    assert raw == judged(tmp_path / "plain") != judged(tmp_path)


def test_each_of_the_best_few_has_the_score_in_its_name(copy_data, ruined, tmp_path):
    flags = f"{ruined.flags} --best-checkpoint-metric reward_chrf --keep-best-checkpoints 9"
    toy.train(copy_data, tmp_path, f"{flags} --save-interval-updates 23")
    (path,) = tmp_path.glob("checkpoint.best_*")
    assert f"_{generated_chrf(copy_data, path):.3f}" in path.name
    toy.assert_same_weights(path, ruined.best)
    toy.assert_same_weights(*numbered(tmp_path), ruined.last)


@pytest.fixture(scope="module")
def longer(copy_data, ruined, tmp_path_factory):
    return toy.train(
        copy_data, tmp_path_factory.mktemp("longer"), f"{ruined.flags} --max-update 26"
    )


@pytest.mark.parametrize("name", [LAST, BEST])
def test_either_file_resumes_exactly(copy_data, ruined, longer, tmp_path, name):
    flags = f"{toy.TRANSFORMER} {RUINED} --validate-interval 99 --max-update 26"
    last = toy.train(copy_data, tmp_path, f"{flags} --restore-file {ruined.folder / name}")
    assert_same_run(last, longer)
    assert judged(tmp_path)[-23] == judged(ruined.folder)[-23]


def test_a_folder_with_only_an_average_resumes(copy_data, ruined, longer, tmp_path):
    flags = f"{ruined.flags} --no-last-checkpoints"
    toy.train(copy_data, tmp_path, flags)
    assert [path.name for path in tmp_path.glob("*.pt")] == [BEST]
    toy.train(copy_data, tmp_path, f"{flags} --max-update 26 --save-interval-updates 26")
    assert_same_run(*numbered(tmp_path), longer)


def test_a_kill_between_the_average_and_the_last_file_changes_nothing(copy_data, ruined, tmp_path):
    toy.train(copy_data, tmp_path, f"{ruined.flags} --max-update 7")
    shutil.copy(ruined.best, tmp_path)
    assert_same_run(toy.train(copy_data, tmp_path, ruined.flags), ruined.last)
    toy.assert_same_weights(tmp_path / BEST, ruined.best)
    assert judged(tmp_path) == judged(ruined.folder)  # by the average's record, which is the later
    assert toy.verdict(tmp_path)["is_average_kept"]


def test_a_new_run_starts_from_the_average(copy_data, ruined, tmp_path):
    flags = f"{toy.TRANSFORMER} {TRAINING} --finetune-from-model {ruined.best} --max-update 1"
    toy.train(copy_data, tmp_path, flags)
    assert judged(tmp_path)[0] == judged(ruined.folder)[-23]


def test_a_kept_average_outlasts_the_flag_and_the_beam(copy_data, ruined, tmp_path):
    shutil.copytree(ruined.folder, tmp_path, dirs_exist_ok=True)
    flags = f"{ruined.flags} --average-weights none --beam 4 --max-update 24"
    assert "average" not in torch.load(toy.train(copy_data, tmp_path, flags))["extra_state"]["dorb"]
    assert list(judged(tmp_path)) == [0, -23, 23, 24]
    assert (tmp_path / BEST).read_bytes() == ruined.best.read_bytes()


def test_files_without_the_optimizer_hold_one_model(copy_data, ruined, tmp_path):
    last = toy.train(copy_data, tmp_path, f"{ruined.flags} --no-save-optimizer-state")
    toy.assert_same_weights(tmp_path / BEST, ruined.best)
    assert "average" not in torch.load(last)["extra_state"]["dorb"]
    assert (tmp_path / BEST).stat().st_size < 1.02 * last.stat().st_size


def test_two_processes_resume_from_an_average(copy_data, ruined, tmp_path):
    flags, whole = f"{ruined.flags} --batch-size 4", tmp_path / "whole"
    last = forking.train(copy_data, whole, f"{flags} --max-update 26", 2)
    forking.train(copy_data, tmp_path, f"{flags} --no-last-checkpoints", 2)
    assert judged(tmp_path)[-23] == pytest.approx(generated_chrf(copy_data, tmp_path / BEST))
    assert toy.verdict(tmp_path)["is_average_kept"]
    assert_same_run(forking.train(copy_data, tmp_path, f"{flags} --max-update 26", 2), last)
    assert toy.verdict(tmp_path) == toy.verdict(whole)


def test_the_flag_needs_validation(copy_data, ruined, tmp_path):
    with pytest.raises(DorbError, match="--average-weights has no effect with --disable-valid"):
        toy.train(copy_data, tmp_path, f"{ruined.flags} --disable-validation")
