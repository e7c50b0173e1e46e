import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("script", "argument", "written"),
    [("make_sample.py", ".", "test.xml"), ("guide/make_notices.py", "a.csv", "a.csv")],
)
def test_a_generated_sample_never_replaces_real_data(
    script, argument, written, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, argument])
    Path(written).write_text("mine")
    with pytest.raises(SystemExit, match="did not write it"):
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {written: "mine"}

    Path(written).unlink()
    for _ in range(2):
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert Path(written).stat().st_size > 10_000
