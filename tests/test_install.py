import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests import toy


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_built_wheel_trains_from_any_folder(copy_data, tmp_path):
    source = tmp_path / "source"
    leftovers = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(toy.ROOT, source, ignore=leftovers)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=source)
    shutil.rmtree(source)

    # A bare environment that borrows this one's libraries, but none of its .pth files.
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    (wheel,) = tmp_path.glob("*.whl")
    install = ("install", "--no-deps", "--no-index", wheel)
    run(sys.executable, "-m", "pip", "--python", python, *install, cwd=tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    where = run(python, "-c", "import dorb_fairseq; print(dorb_fairseq.__file__)", cwd=tmp_path)
    assert Path(where).is_relative_to(packages)
    flags = f"{toy.LSTM} --criterion scst --rewards length --max-update 1 --bandit-round 1"
    flags = toy.training_flags(copy_data, f"{flags} --save-dir run")
    run(python, "-m", "fairseq_cli.train", *flags, cwd=tmp_path)
    assert toy.run_log(tmp_path / "run")[0]["arm"] == "length"
    run(python.with_name("dorb"), "report", "run", cwd=tmp_path)
    assert "length" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
