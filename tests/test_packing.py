"""`scripts/gpu.sh --pack`, with a stand-in for pip."""

import os
import runpy
import shutil
import subprocess
import sys

import pytest

from tests import toy

THIS_VERSION = "{}.{}".format(*sys.version_info)
LISTING = runpy.run_path(str(toy.ROOT / "scripts/list_wheels.py"))


def lacking(installed, version="3.12"):
    pins = LISTING["missing"](LISTING["read_installed"](installed), version)
    return {pin.partition("==")[0] for pin in pins}


def test_what_the_machine_has_stays_behind_with_all_that_it_needs():
    assert {"fairseq", "omegaconf", "matplotlib", "fonttools"} <= lacking("")
    assert not {"torch", "matplotlib", "fonttools", "pyyaml"} & lacking("Matplotlib, PyYAML.")


def test_a_version_that_does_not_suit_is_replaced():
    assert "omegaconf" in lacking("omegaconf==2.3.0\nhydra-core==1.3.2")
    assert "omegaconf" not in lacking("omegaconf==2.0.5\nhydra-core==1.3.2")


@pytest.fixture
def gpu_sh(tmp_path):
    """Runs a copy of the script. Its `pip wheel` leaves the Python that it was asked to use."""
    shutil.copytree(toy.ROOT / "scripts", tmp_path / "scripts")
    (tools := tmp_path / "bin").mkdir()
    (tools / "python3.99").write_text("#!/bin/sh\necho /the/python3.99\n")
    (tools / "python").write_text(
        f'#!/bin/sh\n[ "$2" = pip ] || exec {sys.executable} "$@"\necho "$@" >"$9/asked.whl"\n'
    )
    for tool in tools.iterdir():
        tool.chmod(0o755)
    variables = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}", "PYTHON": "python"}

    def run(*arguments):
        command = [tmp_path / "scripts/gpu.sh", *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    return run


def test_a_pack_is_for_the_other_machines_python_and_holds_the_data(gpu_sh, tmp_path):
    for name in ("wheels/stale.whl", "wheels/mine.whl", "elsewhere/dict.en.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "wheels/packed").write_text("stale.whl\n")
    done = gpu_sh("--pack", "--python-version", "3.99", tmp_path / "elsewhere")
    assert done.returncode == 0, done.stderr

    pack = tmp_path / "wheels"
    assert not (pack / "stale.whl").exists()
    assert (pack / "mine.whl").exists()
    assert (pack / "packed").read_text().split() == ["asked.whl", "data", "python-version"]
    assert (pack / "data/dict.en.txt").exists()
    asked = (pack / "asked.whl").read_text()
    assert "--python /the/python3.99 wheel" in asked
    assert "fairseq==0.12.2" in asked
    assert not any(large in asked for large in ("matplotlib", "pillow", "fonttools", "lxml"))

    done = gpu_sh()
    assert done.returncode == 1
    assert f"is for Python 3.99: pack again with --python-version {THIS_VERSION}" in done.stderr
