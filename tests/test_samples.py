import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[1] / "examples/make_sample.py")


def test_a_generated_sample_never_replaces_real_data(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [SCRIPT, str(tmp_path)])
    (written := tmp_path / "test.xml").write_text("mine")
    with pytest.raises(SystemExit, match="did not write it"):
        runpy.run_path(SCRIPT, run_name="__main__")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"test.xml": "mine"}

    written.unlink()
    for _ in range(2):
        runpy.run_path(SCRIPT, run_name="__main__")
    assert written.stat().st_size > 10_000
