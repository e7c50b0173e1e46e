"""The commands of docs/guide.md, as they are written, on a tiny model and generated tables."""

import csv
import re
import shlex
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from tests import toy


def write_table(path, seed):
    with path.open("w", newline="") as file:
        rows = [(f"name[{source}]", target) for source, target in toy.copy_pairs(8, seed=seed)]
        csv.writer(file).writerows([("mr", "ref"), *rows])


@pytest.mark.slow
def test_the_guide_runs(pretrained, tmp_path, monkeypatch, capsys):
    guide = (toy.ROOT / "docs/guide.md").read_text()
    for written, used in (
        ("google-t5/t5-small", pretrained("t5").folder),
        ("--max-update 150", "--max-update 2"),
        ("--max-update 40", "--max-update 2 --max-output-length 6"),
        ("--beam 1", "--beam 1 --max-len-b 6"),
    ):
        assert written in guide
        guide = guide.replace(written, str(used))
    reward, usage = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    commands = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).replace("\\\n", "")
    assert len(reward.splitlines()) == 10

    monkeypatch.chdir(tmp_path)
    (tmp_path / "facts.py").write_text(reward)
    for seed, name in enumerate(("trainset", "devset", "testset_w_refs")):
        write_table(tmp_path / f"{name}.csv", seed)
    printed = ""
    for line in commands.splitlines():
        command, _, file = line.partition(" >")
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        assert not entry_points(group="console_scripts")[sys.argv[0]].load()()
        printed += (out := capsys.readouterr().out)
        if file:
            (tmp_path / file).write_text(out)
    assert re.search(r"^facts\b.*\d\.\d.*^bleu\b.*\d\.\d", printed, re.MULTILINE | re.DOTALL)

    without_us = "import sys; sys.modules['dorb_fairseq'] = sys.modules['fairseq'] = None\n"
    done = subprocess.run(
        [sys.executable, "-c", without_us + usage], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
