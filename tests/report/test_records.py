import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.records import read_progress, read_rounds
from tests.report.simulated import CREDIT, simulate

LINES = simulate(3, schedule="hm")
LOG = "".join(json.dumps(line) + "\n" for line in LINES).encode()


def updates(path, content):
    path.write_bytes(content)
    return [found.update for found in read_rounds(path)]


@given(st.integers(0, len(LOG)))
def test_a_log_cut_anywhere_gives_its_finished_rounds(tmp_path_factory, size):
    finished = LOG[: size + 1].count(b"\n")  # a line that lacks only its end is whole
    assert updates(tmp_path_factory.getbasetemp() / "cut", LOG[:size]) == [10, 20, 30][:finished]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + LOG,
        LOG.replace(b"\n", b"\r\n"),
        LOG.replace(b"\n", b"\r"),
        b"\n" + LOG.replace(b"\n", b"\n \n"),
        LOG.rstrip(),
    ],
    ids=["BOM", "CRLF", "CR", "blank rows", "no last line end"],
)
def test_a_resaved_log_reads_the_same(tmp_path, content):
    (tmp_path / "clean").write_bytes(LOG)
    (tmp_path / "resaved").write_bytes(content)
    assert read_rounds(tmp_path / "resaved") == read_rounds(tmp_path / "clean")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"update": 40, "ar\n', "line 4 is not JSON"),
        (b"oops", "line 4 is not JSON"),
        (b"\xff\n", "line 4 is not UTF-8"),
        (b"[]\n", "line 4 is damaged"),
        (b'{"update": 40}\n', "line 4 is damaged: .*`arm`"),
        (json.dumps({**LINES[0], "scores": {"bleu": "x"}}).encode(), "line 4 is damaged.*scores"),
        (b'{"format_version": 2}\n', "line 4 has format_version 2.*upgrade"),
        (LOG, "line 4 goes from update 30 to 10"),
    ],
    ids=range(8),
)
def test_damage_is_named_by_file_and_line(tmp_path, line, message):
    with pytest.raises(DorbError, match=f"bandit.jsonl, {message}"):
        updates(tmp_path / "bandit.jsonl", LOG + line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"update": }', ", line 2 is not JSON"),
        ('{"format_version": 2, "update": "soon"}', " has format_version 2"),
        (json.dumps({"credit": [{**CREDIT, "advantages": [1]}]}), " is damaged: 5 tokens have 1"),
    ],
    ids=range(3),
)
def test_damaged_progress_is_refused(tmp_path, text, message):
    (tmp_path / "progress.json").write_text(text)
    with pytest.raises(DorbError, match=f"progress.json{message}"):
        read_progress(tmp_path / "progress.json")
