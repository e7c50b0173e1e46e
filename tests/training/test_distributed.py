"""`fairseq-train` in several processes, against the same run in one."""

import shutil
from functools import partial

import pytest
import torch

from tests import faults, forking, toy

pytestmark = pytest.mark.slow

# 11 batches over 2 ranks leave one a filler, in the third update of an epoch at --update-freq 2.
ROUNDS = "--rewards bleu,chrf --bandit-round 1 --save-interval 99 --disable-validation"
INPUTS = 88


def notes(folder, kind, processes=2):
    return [faults.read_notes(folder, kind, rank) for rank in range(processes)]


@pytest.mark.parametrize("criterion", ["dorb", "apdc"])
def test_two_processes_make_the_updates_of_one(copy_data, fine_tune, tmp_path, criterion):
    # Adam would blow up rounding errors in gradients near 0.
    flags = f"{fine_tune} {ROUNDS} --criterion {criterion} --dropout 0 --optimizer sgd --lr 0.05"
    flags += " --max-update 3"
    alone = toy.train(copy_data, tmp_path / "alone", f"{flags} --update-freq 4")
    for backend, slurm in (
        ("legacy_ddp", criterion == "dorb"),
        ("pytorch_ddp", criterion == "apdc"),
    ):
        (folder := tmp_path / backend).mkdir()
        own = f"{flags} --update-freq 2 --ddp-backend {backend}"
        two = forking.train(copy_data, folder, own, 2, partial(faults.take_notes, folder), slurm)
        weights = toy.trained_weights(two)
        torch.testing.assert_close(weights, toy.trained_weights(alone), rtol=0, atol=1e-5)
        assert toy.run_log(folder) == toy.run_log(tmp_path / "alone")

        assert notes(folder, "scored") == [[6, 6], [6, 6]]  # of 12 inputs, for each reward
        assert [len(inputs[-1]) for inputs in notes(folder, "inputs")] == [16, 8]
        assert len({seed for seeds in notes(folder, "seeds") for seed in seeds}) == 2 * 2 * 3


def test_all_follow_the_first_s_arm_and_one_may_have_nothing_to_score(
    copy_data, fine_tune, tmp_path
):
    flags = f"{fine_tune} {ROUNDS} --criterion dorb --reward-schedule {toy.REWARDS}:Gossip"
    flags += " --bandit-valid-size 2 --max-update 7"
    forking.train(copy_data, tmp_path, flags, 3, partial(faults.take_notes, tmp_path))
    seen = {(tmp_path / f"rank{rank}.txt").read_text() for rank in range(3)}
    assert [text.count("\n") for text in seen] == [7]
    assert [line["update"] for line in toy.run_log(tmp_path)] == list(range(1, 8))
    assert notes(tmp_path, "scored") == [[1, 1], [1, 1]]
    assert not (tmp_path / "scored2.jsonl").exists()


def test_two_processes_resume_exactly(copy_data, fine_tune, tmp_path):
    # Only the first rank saves, so a baseline that differed between them would not resume.
    flags = f"{fine_tune} {ROUNDS} --criterion dorb --prior adaptive --advantage learned"
    flags += " --mixer-step 3 --transport-weight 0.1 --update-freq 2 --max-update 5"
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    last = forking.train(copy_data, whole, f"{flags} --save-interval-updates 2", 2)
    parts.mkdir()
    shutil.copy(whole / "checkpoint_1_2.pt", parts / "checkpoint_last.pt")
    resumed = forking.train(copy_data, parts, f"{flags} --ddp-backend legacy_ddp", 2)
    toy.assert_same_weights(resumed, last)
    assert toy.run_log(parts) == toy.run_log(whole)
    sums = torch.load(last)["extra_state"]["dorb"]["baseline"].values()
    assert sum(part[0, 0] for part in sums) > 5 * 16  # more samples than one rank drew


def test_a_run_goes_on_through_its_epoch_with_another_world_size(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} {ROUNDS} --criterion dorb"
    # Batches 1-4, 5-7, then 7-11: the seventh began an update of two processes.
    for processes, stop in ((2, 2), (1, 5), (2, 8)):
        note = partial(faults.take_notes, tmp_path)
        last = forking.train(copy_data, tmp_path, f"{flags} --max-update {stop}", processes, note)
    inputs = [index for rank in notes(tmp_path, "inputs") for update in rank for index in update]
    assert (set(inputs), len(inputs)) == (set(range(INPUTS)), INPUTS + 8)
    assert torch.load(last)["extra_state"]["train_iterator"]["epoch"] == 2
    assert [line["update"] for line in toy.run_log(tmp_path)] == list(range(1, 9))
    seeds = [seed for rank in notes(tmp_path, "seeds") for seed in rank]
    assert len(set(seeds)) == len(seeds) == 4 + 3 + 6


def test_legacy_ddp_skips_the_batches_of_a_process_that_is_out_of_memory(
    copy_data, fine_tune, tmp_path
):
    flags = f"{fine_tune} {ROUNDS} --criterion mixer --ddp-backend legacy_ddp --update-freq 2"
    # Both batches of the second update, and the first of the third, whose second is a filler.
    fault = [partial(faults.run_out_of_memory, [3, 4, 5]), partial(faults.take_notes, tmp_path)]
    before = partial(faults.together, fault)
    ended = forking.start(copy_data, tmp_path, f"{flags} --max-update 4", 2, before)
    assert [code for code, _ in ended] == [0, 0], ended
    assert ended[1].output.count("attempting to recover from OOM") == 3
    first, second = notes(tmp_path, "weights")
    assert (first, len(set(first))) == (second, 4)
