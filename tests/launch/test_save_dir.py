"""A command resumes its own run, and touches nothing else."""

import json
import logging
import re
import shutil
from functools import partial

import pytest
import torch
from fairseq.tasks import FairseqTask

from dorb_fairseq.criterions.criterion import DorbCriterion
from dorb_fairseq.errors import DorbError
from tests import forking, toy

pytestmark = pytest.mark.slow

DORB = "--criterion dorb --bandit-round 1 --max-len-b 8"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def learning_rate(checkpoint):
    return torch.load(checkpoint)["last_optimizer_state"]["param_groups"][0]["lr"]


@pytest.fixture(scope="module")
def start(copy_data, fine_tune):
    return toy.parse(copy_data, fine_tune).finetune_from_model


@pytest.fixture(scope="module")
def _finished(copy_data, fine_tune, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    toy.train(copy_data, folder, f"{fine_tune} {DORB} --max-update 2")
    return folder


@pytest.fixture
def finished(_finished, tmp_path):
    return shutil.copytree(_finished, tmp_path / "finished")


@pytest.mark.parametrize("criterion", ["dorb", "cross_entropy"])
@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("checkpoint_best.pt", "--finetune-from-model {0}/checkpoint_best.pt", "would overwrite"),
        ("checkpoint_last.pt", "--finetune-from-model {0}/../mle/checkpoint_last.pt", "overwrite"),
        ("checkpoint3.pt", "--restore-file {0}/checkpoint3.pt --reset-optimizer", "overwrite"),
        ("checkpoint_last.pt", "--reset-optimizer", "which --reset-optimizer would overwrite"),
        ("checkpoint_last.pt", "--finetune-from-model {1}", "holds another run"),
        ("checkpoint_best.pt", "", "holds another run"),
    ],
)
def test_a_model_in_the_folder_is_left_alone(
    copy_data, start, tmp_path, criterion, name, flags, message
):
    (folder := tmp_path / "mle").mkdir()
    shutil.copy(start, folder / name)
    before = contents(folder)
    flags = f"{toy.TRANSFORMER} --criterion {criterion} {flags.format(folder, start)}"
    with pytest.raises(DorbError, match=message):
        toy.train(copy_data, folder, f"{flags} --max-update 111")
    assert contents(folder) == before


def test_a_users_files_stay(copy_data, start, tmp_path):
    mine = {"dummy": b"1", "progress.json": b'{"todo": 2}', "bandit.jsonl": b"3\n"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    shutil.copy(start, tmp_path / "checkpoint.pt")
    before = contents(tmp_path)
    flags = f"{toy.TRANSFORMER} {DORB} --finetune-from-model {tmp_path}/checkpoint.pt"
    toy.train(copy_data, tmp_path, f"{flags} --max-update 1")
    after = contents(tmp_path)
    kept = [after[name] for name in ("dummy", "progress.json.1", "bandit.jsonl.1", "checkpoint.pt")]
    assert kept == [*mine.values(), before["checkpoint.pt"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--advantage rollout --mle-weight 0.5", "cannot resume with --advantage rollout"),
        ("--lr 1e-4", "cannot resume with --lr 0.0001: the run in .* began with 0.001"),
        ("--samples 2", "cannot resume with --samples 2"),
        ("--seed 2", "cannot resume with --seed 2"),
        ("--rewards chrf,bleu", "cannot resume with --rewards chrf,bleu"),
        ("--lr-scheduler inverse_sqrt", "cannot resume with --lr-scheduler inverse_sqrt"),
        ("--optimizer sgd", "cannot resume with --optimizer sgd"),
        ("--checkpoint-suffix _b", "holds another run, with another --checkpoint-suffix"),
        ("--criterion apdc", "holds another run, with --criterion dorb"),
        ("--finetune-from-model {0}/../other.pt", "which did not start from .*other.pt"),
    ],
)
def test_other_settings_are_refused(copy_data, fine_tune, finished, change, message):
    shutil.copy(finished / "checkpoint_last.pt", finished.parent / "other.pt")
    before = contents(finished)
    flags = f"{fine_tune} {DORB} {change.format(finished)}"
    with pytest.raises(DorbError, match=message):
        toy.train(copy_data, finished, f"{flags} --max-update 2")
    assert contents(finished) == before


def test_a_finished_run_repeats_its_verdict_and_writes_nothing(
    copy_data, fine_tune, finished, caplog
):
    caplog.set_level(logging.INFO)
    before = contents(finished)
    flags = f"{fine_tune} {DORB} --max-update 2"
    for change in ("", "--batch-size 4 --beam 2", "--disable-validation"):
        toy.train(copy_data, finished, f"{flags} {change}")
        assert contents(finished) == before
    assert caplog.text.count("on 12 inputs of 'valid' with beam 5") == 3


def test_a_run_keeps_its_settings_under_other_defaults(copy_data, fine_tune, tmp_path, monkeypatch):
    flags = f"{fine_tune} --criterion dorb --disable-validation"
    own = "--samples 2 --seed 5 --lr-scheduler inverse_sqrt --clip-norm 0.1"
    whole = toy.train(copy_data, tmp_path / "whole", f"{flags} {own} --max-update 4")
    toy.train(copy_data, tmp_path / "parts", f"{flags} {own} --max-update 2")
    add_args = DorbCriterion.add_args

    def add_with_other_defaults(parser):
        add_args(parser)
        parser.set_defaults(mle_weight=0.9, rewards="ter", advantage="shaped")

    monkeypatch.setattr(DorbCriterion, "add_args", add_with_other_defaults)
    assert toy.parse(copy_data, flags).mle_weight == 0.9
    flags += " --max-update 4"
    toy.assert_same_weights(toy.train(copy_data, tmp_path / "parts", flags), whole)


def test_a_smaller_batch_and_a_moved_start_resume_and_are_recorded(
    copy_data, fine_tune, start, finished
):
    moved = shutil.copy(start, finished.parent / "moved.pt")
    flags = f"{fine_tune} {DORB} --finetune-from-model {moved} --batch-size 4 --max-update 3"
    assert toy.updates_of(toy.train(copy_data, finished, flags)) == 3
    settings = json.loads((finished / "progress.json").read_text())["settings"]
    assert (settings["start"], settings["batch_size"]) == (start, 4)
    assert settings["changes"] == ["batch_size was 8 until update 2"]


@pytest.mark.parametrize(
    "flags",
    [
        "--restore-file {0} --reset-optimizer --reset-dataloader --reset-meters",
        "--restore-file {0}",
        "--finetune-from-model {0} --no-last-checkpoints --save-interval-updates 1",
        "--finetune-from-model {0} --checkpoint-suffix _a --no-last-checkpoints "
        "--save-interval-updates 1",
        "--finetune-from-model {0} --no-save-optimizer-state",
    ],
)
def test_the_same_command_goes_on_however_it_started(
    copy_data, start, tmp_path, flags, monkeypatch
):
    made, train_step = [], FairseqTask.train_step

    def note_update(task, update_num, **kwargs):
        made.append(update_num)
        return train_step(task, update_num=update_num, **kwargs)

    monkeypatch.setattr(FairseqTask, "train_step", note_update)
    for stop in (1, 2, 2):
        command = f"{toy.TRANSFORMER} {DORB} {flags.format(start)} --max-update {stop}"
        toy.train(copy_data, tmp_path, command)
    assert made == [0, 1]
    assert [line["update"] for line in toy.run_log(tmp_path)] == [1, 2]


def test_a_run_that_never_trained_leaves_its_folder_free(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} {DORB} --max-update 1"
    with pytest.raises(DorbError, match="in_training"):
        toy.train(copy_data, tmp_path, f"{flags} --rewards {toy.REWARDS}:fails_in_training")
    assert (tmp_path / "checkpoint_best.pt").exists()
    with pytest.raises(DorbError, match="holds another run"):
        toy.train(copy_data, tmp_path, f"{toy.TRANSFORMER} --max-update 1")
    toy.train(copy_data, tmp_path, f"{flags} --lr 1e-4")
    assert set(contents(tmp_path)) == {*toy.RUN_FILES, "crash.pt"}


def test_a_second_run_at_once_is_refused(copy_data, fine_tune, tmp_path, monkeypatch):
    flags, second = f"{fine_tune} {DORB} --max-update 1", []
    start_second = partial(forking.start, copy_data, tmp_path, f"{flags} --seed 2", 2)
    train_step = FairseqTask.train_step

    def meanwhile(task, **kwargs):
        second.extend(start_second())
        return train_step(task, **kwargs)

    monkeypatch.setattr(FairseqTask, "train_step", meanwhile)
    last = toy.train(copy_data, tmp_path, flags)
    assert [code for code, _ in second] == [1, 1]
    assert all(re.search("another run is writing to", output) for _, output in second)
    assert torch.load(last)["cfg"]["common"]["seed"] == 1
    assert sorted(contents(tmp_path)) == sorted(toy.RUN_FILES)


@pytest.mark.parametrize(
    ("flags", "rate"),
    [
        ("--criterion scst", 1e-3),
        ("--criterion scst --warmup-updates 4000", 2e-3 / 4000),
        ("--criterion scst --warmup-init-lr 0", 2e-3 / 4000),
        ("--criterion cross_entropy", 2e-3 / 4000),
    ],
)
def test_only_an_unasked_warm_up_is_dropped(copy_data, fine_tune, tmp_path, caplog, flags, rate):
    caplog.set_level(logging.INFO)
    flags += " --lr-scheduler inverse_sqrt --max-update 2 --disable-validation"
    last = toy.train(copy_data, tmp_path, f"{fine_tune} {flags}")
    assert learning_rate(last) == pytest.approx(rate)
    assert ("no warm-up was asked for" in caplog.text) == (rate == 1e-3)
