"""What each release stored still opens and resumes."""

import json
import tarfile

import pytest
import torch
from fairseq import options
from fairseq_cli import train as train_cli

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from tests import toy

pytestmark = pytest.mark.slow


@pytest.fixture
def released(shared, tmp_path, monkeypatch):
    with tarfile.open(shared / "released/db1a506.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def train(flags):
    train_cli.main(options.parse_args_and_arch(options.get_training_parser(), flags.split()))


@pytest.mark.parametrize("name", ["dorb", "apdc", "mixer"])
def test_a_released_run_is_reported_and_resumes(released, name):
    folder, flags = released / name, (released / f"{name}.flags").read_text()
    stored = {path: path.read_bytes() for path in folder.iterdir()}
    rounds, settings = toy.run_log(folder), json.loads(stored[folder / "progress.json"])["settings"]
    assert main(["report", name, "--out", "report.html"]) == 0
    train(f"{flags} --max-update 5")
    assert {path: path.read_bytes() for path in folder.iterdir()} == stored

    train(f"{flags} --max-update 8")
    assert toy.run_log(folder)[:2] == rounds
    assert [line["update"] for line in toy.run_log(folder)] == [2, 4, 6, 8]
    assert (
        settings.items() <= json.loads((folder / "progress.json").read_text())["settings"].items()
    )
    steps = torch.load(folder / "checkpoint_last.pt")["last_optimizer_state"]["state"].values()
    assert {int(state["step"]) for state in steps} == {8}


def test_a_released_run_cannot_take_up_a_newer_flag_midway(released):
    with pytest.raises(DorbError, match=r"--sample-temperature 0\.5: .* began with 1\.0"):
        train((released / "dorb.flags").read_text() + " --max-update 8 --sample-temperature 0.5")


def test_a_released_run_that_resumes_with_validation_judges_its_start(released):
    flags = (released / "dorb.flags").read_text().replace("--disable-validation", "")
    train(f"{flags} --max-update 6 --best-valid-size 8 --max-len-b 20")
    verdict = toy.verdict(released / "dorb")
    assert [candidate["update"] for candidate in verdict["candidates"]] == [0, 5, 6]
    assert toy.updates_of(released / "dorb/checkpoint_best.pt") == verdict["kept"]
