"""The commands of docs/guide.md, as they are written, on tiny models."""

import re
import runpy
import shlex
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from tests import toy
from tests.rewards.learned.conftest import nli, tiny  # noqa: F401


@pytest.mark.slow
def test_the_guide_runs(pretrained, nli, tmp_path, monkeypatch, capsys):  # noqa: F811
    guide = (toy.ROOT / "docs/guide.md").read_text()
    for written, used in (
        ("google-t5/t5-small", pretrained("t5").folder),
        ("cross-encoder/nli-MiniLM2-L6-H768", nli),
        ("examples/", f"{toy.ROOT}/examples/"),
        ("--max-update 30", "--max-update 2 --batch-size 40 --samples 2"),
        ("--max-output-length 50", "--max-output-length 6"),
        ("--beam 1", "--beam 1 --max-len-b 6"),
    ):
        assert written in guide
        guide = guide.replace(written, str(used))
    reward, usage = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    commands = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).replace("\\\n", "")
    assert len(reward.splitlines()) == 10

    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.py").write_text(reward)
    for program, *arguments in map(shlex.split, commands.splitlines()):
        monkeypatch.setattr(
            sys, "argv", arguments if program == "python" else [program, *arguments]
        )
        if program == "python":
            runpy.run_path(arguments[0], run_name="__main__")
        else:
            assert not entry_points(group="console_scripts")[program].load()()
    printed = capsys.readouterr().out
    assert re.findall(r"^(short|faithfulness)\W+\d+\.\d", printed, re.MULTILINE) == [
        "short",
        "faithfulness",
    ]

    without_us = "import sys; sys.modules['dorb_fairseq'] = sys.modules['fairseq'] = None\n"
    done = subprocess.run(
        [sys.executable, "-c", without_us + usage], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
