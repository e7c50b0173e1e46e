"""Whole runs under --keep. The goal is cats, which a model that copies can only buy with chrF."""

import logging
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu
import torch

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.records import read_progress
from dorb_fairseq.rewards import load_reward
from tests import forking, toy

pytestmark = pytest.mark.slow

CATS = f"--criterion dorb --rewards {toy.REWARDS}:scaled_cats --max-len-b 12 --bandit-round 2"
TOO_FAR = f"{CATS} --keep chrf:floor=start-8 --lr 1e-2 --max-update 12"
TOO_FAR += " --validate-interval-updates 12"
BEST, LAST = "checkpoint_best.pt", "checkpoint_last.pt"


def verdict_in(folder):
    return read_progress(folder / "progress.json").verdict


def generated_chrf(data, checkpoint):
    outputs = toy.generate(data, checkpoint, "--beam 5 --max-len-b 12")
    references = [target for _, target in toy.copy_pairs(12, seed=2)]
    return sacrebleu.corpus_chrf([outputs[x] for x in range(12)], [references]).score


@pytest.fixture(scope="module")
def too_far(copy_data, fine_tune, tmp_path_factory):
    folder = tmp_path_factory.mktemp("too_far")
    flags = f"{fine_tune} {TOO_FAR} --average-weights none --save-interval-updates 6"
    flags += " --bandit-valid-size 6"  # two parts, so a resumed run must know whose turn it is
    toy.train(copy_data, folder, flags)
    start = fine_tune.partition("--finetune-from-model ")[2].split()[0]
    return SimpleNamespace(folder=folder, flags=flags, start=start, verdict=verdict_in(folder))


def test_a_point_on_the_way_back_is_kept(copy_data, too_far):
    verdict, best = too_far.verdict, too_far.folder / BEST
    floor = generated_chrf(copy_data, too_far.start) - 8
    assert generated_chrf(copy_data, too_far.folder / LAST) < floor
    assert (
        floor <= generated_chrf(copy_data, best) == pytest.approx(verdict.compared.scores["chrf"])
    )
    assert verdict.compared.scores["scaled_cats"] > verdict.start.scores["scaled_cats"]
    assert 0 < verdict.kept_share < 1
    start, last = map(toy.trained_weights, (too_far.start, too_far.folder / LAST))
    point = {name: x.lerp(last[name], verdict.kept_share) for name, x in start.items()}
    torch.testing.assert_close(toy.trained_weights(best), point)


@pytest.mark.parametrize(("processes", "size"), [(1, 5), (2, 5), (2, 1)])
def test_a_model_that_cannot_move_is_on_its_floor_in_each_part(
    copy_data, too_far, tmp_path, processes, size
):
    flags = f"{too_far.flags} --lr 0 --keep chrf --bandit-valid-size {size} --max-update 8"
    forking.train(copy_data, tmp_path, flags, processes)
    assert [line["multipliers"] for line in toy.run_log(tmp_path)] == [{"chrf": 1}] * 4


def test_a_multiplier_follows_the_judged_score(copy_data, too_far, tmp_path):
    flags = f"{too_far.flags} --keep chrf --lr 2e-3 --min-len 9 --validate-interval-updates 2"
    last = toy.train(copy_data, tmp_path, f"{flags} --bandit-valid-size 0")
    trained = [x for x in verdict_in(tmp_path).candidates if x.model.is_as_trained]
    start, *later = (x.scores["chrf"] for x in trained)
    steps = np.diff([line["multipliers"]["chrf"] for line in toy.run_log(tmp_path)])
    assert steps.any()
    assert np.sign(steps).tolist() == np.sign(start - np.array(later[: len(steps)])).tolist()
    typical = np.array(torch.load(last)["extra_state"]["dorb"]["typical"]["chrf"])
    assert 100 * load_reward("chrf").corpus_score(12 * typical) == pytest.approx(later[-1])


def test_a_run_resumes_exactly(copy_data, too_far, tmp_path):
    shutil.copy(too_far.folder / "checkpoint_1_6.pt", tmp_path / LAST)
    toy.train(copy_data, tmp_path, too_far.flags)
    for name in (BEST, LAST):
        toy.assert_same_weights(tmp_path / name, too_far.folder / name)
    assert toy.run_log(tmp_path) == toy.run_log(too_far.folder)
    assert len({line["multipliers"]["chrf"] for line in toy.run_log(tmp_path)}) > 2


def test_a_finished_run_goes_on_from_its_trained_weights(copy_data, too_far, tmp_path):
    longer = f"{too_far.flags} --max-update 14"
    shutil.copytree(too_far.folder, tmp_path / "resumed")
    ends = [toy.train(copy_data, tmp_path / name, longer) for name in ("resumed", "whole")]
    toy.assert_same_weights(*ends)
    with pytest.raises(DorbError, match="cannot resume with --keep chrf"):
        toy.train(copy_data, tmp_path / "resumed", f"{longer} --keep chrf")


def test_the_report_draws_the_trade_off_and_the_multiplier(too_far, tmp_path):
    out = tmp_path / "report.html"
    assert main(["report", str(too_far.folder), "--out", str(out)]) == 0
    page = out.read_text()
    assert "Plot: scaled_cats against chrf" in page
    assert "Plot: Each floor&#39;s multiplier" in page
    assert too_far.verdict.floor_findings[0] in page


def test_a_rewards_units_change_nothing(copy_data, too_far, tmp_path):
    flags = too_far.flags.replace(":scaled_cats", ":scaled_cats:times=128")  # which rounds alike
    toy.train(copy_data, tmp_path, flags)
    for name in (BEST, LAST):
        toy.assert_same_weights(tmp_path / name, too_far.folder / name)


@pytest.mark.parametrize("more", ["", "--best-checkpoint-metric reward_scaled_cats"])
def test_the_start_stays_if_no_model_keeps_the_floor(copy_data, too_far, tmp_path, caplog, more):
    caplog.set_level(logging.INFO)
    toy.train(copy_data, tmp_path, f"{too_far.flags} --keep chrf:floor=101 {more}")
    toy.assert_same_weights(tmp_path / BEST, too_far.start)
    shortfall = 101 - generated_chrf(copy_data, tmp_path / LAST)
    assert f"In update 12, chrf breaks its floor of 101.00 by {shortfall:.2f}" in caplog.text


@pytest.mark.parametrize("schedule", ["hm", "alternate --criterion apdc"])
def test_two_processes_resume_exactly(copy_data, fine_tune, tmp_path, schedule):
    flags = f"{fine_tune} {TOO_FAR} --max-update 11 --save-interval-updates 4"
    flags += f" --rewards {toy.REWARDS}:cats_for_bees,length:max=2 --reward-schedule {schedule}"
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    forking.train(copy_data, whole, flags, 2)
    parts.mkdir()
    shutil.copy(whole / "checkpoint_1_4.pt", parts / LAST)
    forking.train(copy_data, parts, flags, 2)
    toy.assert_same_weights(parts / LAST, whole / LAST)
    assert toy.run_log(parts) == toy.run_log(whole)
    assert verdict_in(parts).stuck == verdict_in(whole).stuck


def test_a_floor_does_not_slide_when_the_start_is_gone(copy_data, too_far, tmp_path):
    start = shutil.copy(too_far.start, tmp_path / "start.pt")
    flags = too_far.flags.replace(too_far.start, str(start))
    toy.train(copy_data, tmp_path / "run", f"{flags} --max-update 2")
    start.unlink()
    with pytest.raises(DorbError, match="need the start to be judged again"):
        toy.train(copy_data, tmp_path / "run", f"{flags} --beam 2")


def test_judging_points_leaves_the_last_models_score_in_its_checkpoint(too_far):
    assert torch.load(too_far.folder / LAST)["extra_state"]["val_loss"] is not None


def test_inputs_that_stay_stuck_are_named(copy_data, fine_tune, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "terms.csv").write_text("gnu,unicorn\n")
    flags = f"{fine_tune} {CATS} --rewards terms:glossary={tmp_path}/terms.csv --keep chrf"
    toy.train(copy_data, tmp_path / "run", f"{flags} --max-update 4")
    stuck = verdict_in(tmp_path / "run").stuck["terms"]
    assert stuck.failures == stuck.tries == len(stuck.sources) > 1
    assert all("gnu" in source for source in stuck.sources)
    assert f"  {stuck.sources[-1]!r}" in caplog.messages


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"--keep {toy.REWARDS}:never_applies", "applies to none of the 12 validation inputs"),
        ("--keep chrf --disable-validation", "leave out --disable-validation"),
    ],
)
def test_a_floor_that_cannot_be_judged_is_refused(copy_data, fine_tune, tmp_path, flags, message):
    with pytest.raises(DorbError, match=message):
        toy.train(copy_data, tmp_path, f"{fine_tune} {CATS} {flags} --max-update 1")
    assert not (tmp_path / BEST).exists()
