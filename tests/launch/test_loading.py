"""Checkpoints that cannot be loaded, and how a fairseq program ends on an error of ours."""

import importlib
import io
import re
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils
from torch.multiprocessing import start_processes

from dorb_fairseq import cli
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import load_reward
from tests import toy


@pytest.fixture
def checkpoint(fine_tune):
    return Path(re.search(r"--finetune-from-model (\S+)", fine_tune)[1])


@pytest.fixture
def cut(checkpoint, tmp_path):
    (path := tmp_path / "checkpoint_last.pt").write_bytes(checkpoint.read_bytes()[:50_000])
    return path


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "is empty"),
        (saved({"model": torch.zeros(9999)})[:-100], "is cut short"),
        (b"<html>Not found</html>", "is not a fairseq checkpoint"),
        (saved({"weight": torch.zeros(2)}), "is not a fairseq checkpoint"),
        (saved(torch.zeros(2)), "is not a fairseq checkpoint"),
    ],
    ids=["empty", "cut", "web page", "bare weights", "tensor"],
)
def test_the_fault_of_a_file_is_named(tmp_path, content, fault):
    (path := tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(DorbError, match=f"^{path} {fault}[^\n]*$"):
        checkpoint_utils.load_checkpoint_to_cpu(str(path))


@pytest.fixture
def last_words(monkeypatch, capsys):
    """What Python would print of the error that ends a fairseq program."""

    def run(program, *arguments):
        monkeypatch.setattr(sys, "argv", [program, *map(str, arguments)])
        with pytest.raises(Exception) as caught:  # noqa: PT011
            importlib.import_module(f"fairseq_cli.{program}").cli_main()
        capsys.readouterr()
        sys.excepthook(caught.type, caught.value, caught.tb)
        return capsys.readouterr().err

    return run


@pytest.mark.slow
@pytest.mark.parametrize("program", ["generate", "validate", "interactive"])
def test_a_program_that_runs_a_model_ends_with_one_line(copy_data, cut, last_words, program):
    flags = ["--user-dir=dorb_fairseq", "--task=translation", "--batch-size=1", "--cpu"]
    said = last_words(program, copy_data, "--path", cut, *flags)
    assert re.fullmatch(f"fairseq-{program}: error: {cut} is cut short.*\n", said)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("--criterion scst --save-dir {cut.parent}", "{cut} is cut short"),
        ("--criterion scst --finetune-from-model {cut}", "{cut} is cut short"),
        ("--finetune-from-model {cut.parent}", "{cut.parent} is a folder"),
        ("--finetune-from-model {cut}x", "--finetune-from-model {cut}x does not exist"),
        ("--finetune-from-model {whole} --decoder-layers 3", "{whole} does not fit this --arch"),
    ],
    ids=["resume", "fine-tune", "folder", "missing", "another model"],
)
def test_training_ends_with_one_line(copy_data, checkpoint, cut, last_words, flags, line):
    flags = f"{toy.TRANSFORMER} --max-update 1 --save-dir {cut.parent}/new {flags}"
    flags, line = (text.format(cut=cut, whole=checkpoint) for text in (flags, line))
    said = last_words("train", *toy.training_flags(copy_data, flags))
    assert re.fullmatch(f"fairseq-train: error: {line}.*\n", said)


@pytest.mark.slow
def test_the_real_program_prints_that_line_and_exits_with_1(copy_data, cut):
    flags = ["--user-dir", "dorb_fairseq", "--path", cut]
    code, output = toy.run_program("fairseq-generate", copy_data, *flags, cwd=toy.ROOT)
    assert code == 1
    assert "Traceback" not in output
    assert output.splitlines()[-1].startswith(f"fairseq-generate: error: {cut} is cut short")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["export {cut} --out {cut}.hf", "prior cat --checkpoint {cut}"])
def test_dorb_ends_with_one_line(cut, capsys, command):
    assert cli.main(command.format(cut=cut).split()) == 1
    assert re.fullmatch(f"dorb: error: .*{cut} is .*\n", capsys.readouterr().err)


def refuse(*_):
    raise DorbError("no such thing")


def use_broken_reward(*_):
    reward = load_reward(f"{toy.REWARDS}:uneven", "en")
    reward(["cat"], [Example("cat", [])])  # which has no reference to look at


def in_its_own_process(work):
    return lambda: start_processes(work, start_method="fork")


def in_a_data_loader(work):
    return lambda: list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=work))


@pytest.fixture
def training_that(monkeypatch, last_words):
    def run(fails):
        monkeypatch.setattr("fairseq.options.get_training_parser", fails)
        return last_words("train")

    return run


@pytest.mark.slow
def test_a_models_own_refusal_of_weights_gets_through_the_trainer(
    copy_data, checkpoint, fine_tune, tmp_path, monkeypatch
):
    """As that of a pretrained model, whose weights have always named their vocabulary."""
    monkeypatch.setattr("fairseq.models.BaseFairseqModel.upgrade_state_dict", refuse)
    with pytest.raises(DorbError, match=f"^{checkpoint}: no such thing$"):
        toy.train(copy_data, tmp_path, f"{fine_tune} --max-update 1")


@pytest.mark.parametrize("place", [in_its_own_process, in_a_data_loader])
def test_an_error_from_another_process_is_one_line_too(training_that, place):
    assert training_that(place(refuse)) == "fairseq-train: error: no such thing\n"


@pytest.mark.parametrize("fails", [use_broken_reward, in_its_own_process(use_broken_reward)])
def test_a_users_reward_keeps_its_traceback(training_that, fails):
    said = training_that(fails)
    assert re.search(r'toy_rewards.py", line \d+, in uneven', said)
    assert "reward uneven raised IndexError" in said.strip().splitlines()[-1]


def test_a_bug_and_a_scripts_own_error_keep_theirs(training_that, capsys):
    assert "Traceback" in training_that(lambda: Namespace().missing)
    with pytest.raises(DorbError) as caught:
        refuse()
    sys.excepthook(caught.type, caught.value, caught.tb)
    assert "Traceback" in capsys.readouterr().err
