"""`fairseq-train` under kills, failing rewards and a full disk."""

import random
import re
import shutil
import signal
from functools import partial

import pytest

from tests import faults, forking, toy
from tests.toy import updates_of

pytestmark = pytest.mark.slow

DORB = "--criterion dorb --rewards bleu,chrf --bandit-round 1 --save-interval-updates 2"
DORB += " --validate-interval-updates 2"  # or the clock would choose further candidates


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_a_run_killed_twenty_times_ends_as_an_unbroken_one(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} {DORB} --prior adaptive --batch-size 16 --lr 5e-3 --max-update 20"
    flags += " --save-interval-updates 1 --batch-size-valid 12 --max-len-b 12"
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    unbroken = toy.train(copy_data, whole, flags)

    draw = random.Random(0)
    size = unbroken.stat().st_size // 2
    writes = [("checkpoint", size), ("copy", size), ("log", 200), ("progress", 1000)] * 2
    moments = [*writes, *[(stage, None) for stage in ("load", "update", "round", "validation")] * 3]
    draw.shuffle(moments)
    reached = set()
    for stage, room in moments:
        visit = 1 if stage == "load" else draw.choice([1, 2, 2])
        if room:
            kill = partial(faults.kill_in_write, stage, visit, draw.randrange(1, room), broken)
        else:
            kill = partial(faults.kill_after_calls, stage, visit, draw.randrange(60_000))
        ((code, output),) = forking.start(copy_data, broken, flags, before=kill)
        assert code == -signal.SIGKILL, output

        drafts = list(broken.glob(".partial-*"))
        assert len(drafts) <= 1
        if stage == "log":
            assert not (broken / "bandit.jsonl").read_text().endswith("\n")
        elif room:
            assert 0 < drafts[0].stat().st_size < room
        reached |= {updates_of(path) for path in broken.glob("checkpoint_[bl]*.pt")}
    assert len(reached) > 4  # the kills are spread over the run

    for _ in range(2):  # the second finds it finished, as after a kill just before its exit
        forking.train(copy_data, broken, flags)
    assert (broken / "bandit.jsonl").read_bytes() == (whole / "bandit.jsonl").read_bytes()
    assert names(broken) - {"bandit.jsonl.1"} == names(whole)
    assert toy.verdict(broken) == toy.verdict(whole)
    for path in whole.glob("*.pt"):
        toy.assert_same_weights(broken / path.name, path)


@pytest.mark.parametrize(
    ("flags", "processes", "number"),
    [
        ("--criterion dorb --bandit-round 2 --num-workers 1", 1, signal.SIGTERM),
        ("--criterion dorb --bandit-round 2", 2, signal.SIGTERM),
        ("--criterion cross_entropy --num-workers 1", 1, signal.SIGINT),
    ],
)
def test_a_run_that_is_asked_to_stop_saves_and_resumes(
    copy_data, fine_tune, tmp_path, flags, processes, number
):
    flags = f"{fine_tune} {flags} --max-update 5"
    stop = partial(faults.send_signal, number, 3, processes - 1)
    ended = forking.start(copy_data, tmp_path / "parts", flags, processes, stop)
    assert [code for code, _ in ended] == [128 + number] * processes, ended
    assert updates_of(tmp_path / "parts/checkpoint_last.pt") == 3
    parts, whole = (
        forking.train(copy_data, tmp_path / name, flags, processes) for name in ("parts", "whole")
    )
    toy.assert_same_weights(parts, whole)


@pytest.fixture(scope="module")
def begun(copy_data, fine_tune, tmp_path_factory):
    """The flags of a run, and its folder after two updates."""
    folder = tmp_path_factory.mktemp("begun")
    flags = f"{fine_tune} {DORB} --rewards {toy.REWARDS}:cats"
    toy.train(copy_data, folder, f"{flags} --max-update 2")
    return f"{flags} --max-update 4", folder


@pytest.fixture
def fails(copy_data, begun, tmp_path):
    """Resumes that run in two processes, which must both end with the message and harm nothing."""

    def check(fault, message, flags=""):
        shutil.copytree(begun[1], tmp_path, dirs_exist_ok=True)
        ended = forking.start(copy_data, tmp_path, f"{begun[0]} {flags}", 2, fault)
        assert_all_report(ended, message)
        last = "checkpoint_last.pt"
        assert (tmp_path / last).read_bytes() == (begun[1] / last).read_bytes()
        assert all(updates_of(path) in (0, 2, 4) for path in tmp_path.glob("*.pt"))
        assert not list(tmp_path.glob(".partial-*"))

    return check


def assert_all_report(ended, message):
    for rank, (code, output) in enumerate(ended):
        assert code == 1, output
        assert re.search(f"rank {rank} stops, since {message}", output), output


@pytest.mark.parametrize(
    ("stage", "visit", "victim", "backend"),
    [
        ("update", 2, 1, "pytorch_ddp"),
        ("update", 1, 0, "legacy_ddp"),
        ("round", 2, 1, "legacy_ddp"),
        ("validation", 1, 1, "pytorch_ddp"),
    ],
)
def test_a_reward_that_raises_on_one_rank_ends_all(fails, stage, visit, victim, backend):
    message = f"rank {victim} on .* reward cats raised ZeroDivisionError"
    fails(partial(faults.break_reward, stage, visit, victim), message, f"--ddp-backend {backend}")


@pytest.mark.parametrize(
    ("stage", "visit", "file"),
    [
        ("checkpoint", 1, "checkpoint_1_4.pt"),
        ("copy", 1, "checkpoint_(best|last).pt"),
        ("log", 1, "bandit.jsonl"),
        ("progress", 2, "progress.json"),
    ],
)
def test_a_full_disk_ends_all(fails, tmp_path, stage, visit, file):
    message = f"rank 0 on .* cannot write .*/{file}: File too large"
    fails(partial(faults.fill_disk, stage, visit, 100, tmp_path), message)


@pytest.mark.parametrize(
    ("backend", "message"),
    [("pytorch_ddp", "CUDA out of memory"), ("legacy_ddp", "out of memory in the first update")],
)
def test_a_batch_that_cannot_be_skipped_ends_all(fails, backend, message):
    fault = partial(faults.run_out_of_memory, [1])
    fails(fault, f"rank 1 on .*: {message}", f"--ddp-backend {backend}")


@pytest.mark.parametrize(
    ("ending", "timeout", "message"),
    [
        ("echo no heap >&2; kill -9 $$", 120, r"\(.*\); it said: no heap"),
        ("exec sleep 600", 1.5, r"\(no reply within the timeout of 1.5 seconds\)"),
    ],
    ids=["dies", "hangs"],
)
def test_a_meteor_process_that_fails_on_one_rank_ends_all(
    copy_data, fine_tune, tmp_path, ending, timeout, message
):
    reply = f"read request || exit; echo {'1 ' * 23}"
    scripts = f"while :; do {reply}; done", f"for i in $(seq 60); do {reply}; done; {ending}"
    for rank, script in enumerate(scripts):
        (java := tmp_path / str(rank) / "java").parent.mkdir()
        java.write_text(f"#!/bin/sh\n{script}\n")
        java.chmod(0o755)
    flags = f"{fine_tune} {DORB} --rewards meteor:timeout={timeout} --disable-validation"
    flags += " --reward-lang en --save-interval-updates 1 --max-update 20"
    ended = forking.start(copy_data, tmp_path, flags, 2, partial(faults.use_java, tmp_path))
    assert_all_report(ended, f"rank 1 on .* METEOR failed {message}")
    assert 0 < updates_of(tmp_path / "checkpoint_last.pt") < 20


def test_a_cross_entropy_run_keeps_its_last_checkpoint_on_a_full_disk(copy_data, tmp_path):
    flags = f"{toy.TRANSFORMER} --save-interval-updates 1 --disable-validation --max-update 3"
    fault = partial(faults.fill_disk, "copy", 2, 5000, tmp_path)
    ((code, output),) = forking.start(copy_data, tmp_path, flags, before=fault)
    assert code == 1
    assert output.endswith(f"cannot write {tmp_path}/checkpoint_last.pt: File too large\n")
    assert updates_of(tmp_path / "checkpoint_last.pt") == 1
    assert names(tmp_path) == {"checkpoint_1_1.pt", "checkpoint_1_2.pt", "checkpoint_last.pt"}
