import gzip
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dorb_fairseq.cli import main
from dorb_fairseq.prepared import read_examples, read_manifest
from tests import captioned

DORB = Path(sys.executable).with_name("dorb")
PARALLEL = "prepare parallel --source-lang en --target-lang DE --out out"


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.en").write_text("one\n\nthree\n")
    Path("a.de.gz").write_bytes(gzip.compress(b"eins\nzwei\ndrei\n"))
    Path("short.de").write_text("eins\n")
    Path("broken.xml").write_text("<benchmark>\n<entries>\n</benchmark>")


def dorb(arguments):
    return subprocess.run([DORB, *arguments.split()], capture_output=True, text=True)


def test_prepare_reports_counts_without_importing_torch(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = dorb(f"{PARALLEL} --train a.en a.de.gz --valid a.en a.de.gz --test a.en")
    assert result.stdout.splitlines() == [
        "train: 2 inputs and 2 references kept, 1 dropped (1 empty source)",
        "valid: 3 inputs and 3 references kept, 0 dropped",
        "test: 3 inputs and 0 references kept, 0 dropped",
        "Prepared out for --task wmt",
    ]
    assert [e.source for e in read_examples(Path("out"), "test")] == ["one", "", "three"]
    assert "dorb: valid: kept 1 of its inputs despite an empty source" in result.stderr
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"sentencepiece", "torch", "fairseq"} == {"sentencepiece"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{PARALLEL} --train a.en a.de.gz", "required: --valid"),
        (f"{PARALLEL} --train a.en b.de --valid a.en a.de.gz", "there is no file or folder b.de"),
        (f"{PARALLEL} --train a.en short.de --valid a.en a.de.gz", "short.de has 1 lines"),
        (f"{PARALLEL} --train a.en --valid a.en --target-lang ../de", "not a language code"),
        (f"{PARALLEL} --train a.en --valid a.en --vocab-size 0", "not a whole number from 1"),
        (f"{PARALLEL} --train a.en --valid a.en --out a.en/out", "a.en"),
        ("prepare webnlg --train broken.xml --valid broken.xml --out out", "broken.xml, line 3"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(arguments, message):
    before = set(Path().iterdir())
    result = dorb(arguments)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert message in line
    assert set(Path().iterdir()) == before


def test_being_terminated_leaves_nothing():
    os.mkfifo("slow.en")
    before = set(Path().iterdir())
    arguments = f"{PARALLEL} --train slow.en a.de.gz --valid a.en a.de.gz".split()
    # Opening the pipe waits until the command has reached its training data.
    with subprocess.Popen([DORB, *arguments]) as process, Path("slow.en").open("w"):
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("karpathy.json", {"train": 3, "valid": 1, "test": 2}),
        ("karpathy.json --valid karpathy.json", {"train": 3, "valid": 1}),
        ("list.txt --train-list two --valid-list one", {"train": 2, "valid": 1}),
        ("list.txt --valid-list one", "--valid-list needs --valid, or else --train-list"),
        ("list.txt", "--valid is required"),
    ],
)
def test_a_corpus_whose_splits_are_marked_or_listed_is_named_once(flags, expected, capsys):
    captioned.write_karpathy(Path("karpathy.json"), ["train"] * 3 + ["val"] + ["test"] * 2)
    captioned.write_arrays(Path("arrays"), 6)
    Path("list.txt").write_text("".join(f"{100 + n}.jpg#0\tA dog\n" for n in range(3)))
    Path("two").write_text("100\n101")
    Path("one").write_text("102")
    main(f"prepare captions --features arrays --vocabulary words --out d --train {flags}".split())
    if isinstance(expected, str):
        assert expected in capsys.readouterr().err
    else:
        assert {name: n.inputs for name, n in read_manifest(Path("d")).splits.items()} == expected


def shared_sources(caplog):
    return [message.partition(",")[0] for message in caplog.messages if " share " in message]


def test_each_pair_of_splits_reports_the_sources_that_it_shares(caplog):
    sources = {
        "train": ["Café au lait", "café au lait", "two", "dropped", "own"],
        "valid": ["CAFE\u0301  au lait", "dropped", "held out", ""],
        "test": ["Two", "two", "café au lait", "Held out", "dropped", ""],
    }
    for split, lines in sources.items():
        Path(f"{split}.en").write_text("\n".join(lines) + "\n")
        Path(f"{split}.de").write_text("x\n" * len(lines))
    Path("train.de").write_text("x\nx\nx\n\nx\n")
    flags = " ".join(f"--{split} {split}.en {split}.de" for split in sources)
    assert main(f"{PARALLEL} --vocabulary words {flags}".split()) == 0
    assert shared_sources(caplog) == [
        "train and valid share 1 of their sources",
        "train and test share 2 of their sources",
        "valid and test share 3 of their sources",
    ]


def test_triples_in_another_order_are_the_same_source(caplog):
    for name, triples in (("a.xml", ["a|b|c", "d|e|f"]), ("b.xml", ["D|e|f", "a|b|c"])):
        inner = "".join(f"<mtriple>{triple}</mtriple>" for triple in triples)
        Path(name).write_text(
            f"<entry><modifiedtripleset>{inner}</modifiedtripleset><lex>A.</lex></entry>"
        )
    command = "prepare webnlg --train a.xml --valid b.xml --vocabulary words --out out"
    main(command.split())
    assert shared_sources(caplog) == ["train and valid share 1 of their sources"]


QUESTION = '{"question": "Où?", "answers": [{"text": "Café", "answer_start": 0}]}'
SQUAD = (
    f'{{"data": [{{"title": "É", "paragraphs": [{{"context": "Café", "qas": [{QUESTION}]}}]}}]}}'
)
KARPATHY = '{"images": [{"filename": "100.jpg", "split": "%s", "sentences": [{"raw": "Où?"}]}]}'


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("parallel --source-lang en --lang fr --train a b --valid a b", {"a": "Café", "b": "Où?"}),
        (
            "parallel --source-lang en --lang fr --train a b --valid a b",
            {"a": "<srcset a=b><seg id=1>Café</seg>", "b": "<refset a=b><seg id=1>Où?</seg>"},
        ),
        ("cnndm --train a b --valid a b", {"a": "Un café", "b": "Où?"}),
        ("cnndm --train a.story --valid a.story", {"a.story": "Café\n@highlight\nOù?"}),
        ("cnndm --train a --valid a", {"a": '{"article": "Café", "highlights": "Où?"}'}),
        ("squad --train a --train-articles b --valid a", {"a": SQUAD, "b": "É"}),
        (
            "captions --features arrays --train a --train-list b --valid a",
            {"a": "100.jpg#0\tOù?", "b": "100.jpg"},
        ),
    ],
)
def test_the_encoding_reaches_every_reader(command, files, encoding):
    captioned.write_arrays(Path("arrays"), 1)
    for name, text in files.items():
        Path(name).write_text(text, encoding)
    assert (
        main(f"prepare {command} --vocabulary words --out out --encoding {encoding}".split()) == 0
    )
    assert [example.references for example in read_examples(Path("out"), "train")] == [["Où?"]]
