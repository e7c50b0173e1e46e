from pathlib import Path

import pytest

from dorb_fairseq.cli import main
from dorb_fairseq.planning.planner import Planner

TRIPLES = ["Ada | job | Pilot", "Ada | home | Oslo"]
HOME_FIRST, JOB_FIRST = "Ada, of Oslo, is a pilot.", "Ada is a pilot from Oslo."


def entry(triples, *texts, category="Astronaut"):
    facts = "".join(f"<mtriple>{triple}</mtriple>" for triple in triples)
    lex = "".join(f"<lex>{text}</lex>" for text in texts)
    return (
        f'<entry category="{category}"><modifiedtripleset>{facts}</modifiedtripleset>{lex}</entry>'
    )


def write(name, *entries):
    Path(name).write_text(f"<benchmark><entries>{''.join(entries)}</entries></benchmark>")


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.xml", entry(TRIPLES, HOME_FIRST), entry(TRIPLES[:1], JOB_FIRST))
    write("test.xml", entry(TRIPLES, HOME_FIRST), entry(TRIPLES, JOB_FIRST, category="Artist"))
    write("bare.xml", entry(TRIPLES))
    write("long.xml", entry(TRIPLES * 33, HOME_FIRST))
    write("empty.xml")


def plan(flags):
    for flag, value in (("--train", "a.xml"), ("--valid", "a.xml"), ("--out", "planner.pt")):
        flags += "" if flag in flags else f" {flag} {value}"
    return main(["plan", *flags.split()])


@pytest.mark.slow
def test_it_trains_saves_and_reports(capsys):
    assert plan("--test test.xml --epochs 5") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[4].startswith("epoch 5: loss ")
    assert lines[6] == "order accuracy, % inputs planned given random"
    assert lines[8:] == [
        "valid, 2+ triples 1 100.0 0.0 50.0",
        "test, 2+ triples 2 50.0 50.0 50.0",
        "test seen, 2+ triples 1 100.0 0.0 50.0",
        "test unseen, 2+ triples 1 0.0 100.0 50.0",
        "valid, all inputs 2 100.0 50.0 75.0",
        "test, all inputs 2 50.0 50.0 50.0",
        "test seen, all inputs 1 100.0 0.0 50.0",
        "test unseen, all inputs 1 0.0 100.0 50.0",
        "",
        "Saved the planner of epoch 5 as planner.pt",
    ]
    assert Planner.load("planner.pt").order([[t.split(" | ") for t in TRIPLES]]) == [[1, 0]]


def test_test_references_do_not_reach_the_planner(caplog):
    assert plan("--test test.xml --epochs 2") == 0
    first = Path("planner.pt").read_bytes()
    assert plan("--test bare.xml --epochs 2") == 0
    assert Path("planner.pt").read_bytes() == first
    assert "the test data has no texts" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train missing.xml", "missing.xml: No such file"),
        ("--train bare.xml", "no training input has two or more triples and a text"),
        ("--valid bare.xml", "no validation input has both a text and two or more triples"),
        ("--test empty.xml", "empty.xml"),
        ("--test long.xml", "test input 1 has 66 triples, and the planner orders at most 64"),
        ("--out a.xml", "a.xml exists and does not load as a planner"),
        ("--out .", "exists and does not load as a planner"),
        ("--out a.xml/planner.pt", "a.xml is not a writable folder"),
    ],
)
def test_bad_input_is_refused_before_training(capsys, flags, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert plan(flags) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert printed.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("flags", ["--epochs 0", "--seed -1", "--seed 4294967296"])
def test_bad_numbers_are_refused(capsys, flags):
    with pytest.raises(SystemExit):
        plan(flags)
    assert "is not a whole number" in capsys.readouterr().err
