import json
from pathlib import Path

import pytest

from dorb_fairseq.cli import main
from dorb_fairseq.prepared import read_examples, read_manifest
from tests.tables import save_dataset


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"text {n},short {n},brief {n},{n}\n" for n in range(40))
    Path("all.csv").write_text("source,target,other,id\n" + rows)
    Path("few.tsv").write_text("source\ttarget\ntext 1\tone\nnew\ttwo\nblank\t\n")
    Path("bare.csv").write_text("Source,image_id\na,1\nb,2\nc,3\n")


def prepare(arguments):
    try:
        return main(f"prepare table --out out --vocabulary words {arguments}".split())
    except SystemExit as stop:
        return stop.code


def inputs():
    return {split: counts.inputs for split, counts in read_manifest(Path("out")).splits.items()}


def sources(split):
    return [example.source for example in read_examples(Path("out"), split)]


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ("", {"train": 32, "valid": 4, "test": 4}),
        ("few.tsv", {"train": 33, "valid": 4, "test": 4}),
        ("--valid-share 0.25 --test-share 0", {"train": 30, "valid": 10}),
        ("--test few.tsv", {"train": 36, "valid": 4, "test": 3}),
        ("--valid few.tsv", {"train": 40, "valid": 3}),
        ("--valid few.tsv --test-share 0.5 --seed 2", {"train": 20, "valid": 3, "test": 20}),
    ],
)
def test_the_splits_that_no_file_gives_are_taken_from_train(arguments, sizes):
    assert prepare(f"--train all.csv {arguments}") == 0
    assert inputs() == sizes


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ("", {"train": 10, "valid": 2, "test": 3}),
        ("--valid saved/test --test saved", {"train": 10, "valid": 3, "test": 3}),
        ("--valid-share 0.1 --test-share 0", {"train": 9, "valid": 1}),
    ],
)
@pytest.mark.parametrize("valid", ["validation", "eval"])
def test_a_saved_dataset_brings_its_own_splits(arguments, sizes, valid):
    saved = {"train": 10, valid: 2, "test": 3}
    for name, size in saved.items():
        rows = [{"source": f"{name} {n}", "target": "x"} for n in range(size)]
        save_dataset(Path("saved", name), rows)
    Path("saved/dataset_dict.json").write_text(json.dumps({"splits": list(saved)}))
    assert prepare(f"--train saved {arguments}") == 0
    assert inputs() == sizes


def test_the_options_of_a_files_layout_reach_its_reader():
    Path("old.txt").write_bytes('"é" a;b\r\n'.encode("cp1252"))
    layout = "--encoding windows-1252 --columns Source,target --quotes text"
    assert prepare(f"--train old.txt --valid old.txt {layout}") == 0
    assert sources("train") == ['"é" a']


def test_the_seed_alone_chooses_the_test_inputs():
    chosen = []
    for flags in ("", "--seed 1 --valid-share 0.3", "--seed 0"):
        assert prepare(f"--train all.csv --overwrite {flags}") == 0
        chosen.append(sources("test"))
    assert chosen[0] == chosen[1] != chosen[2]


def test_columns_reach_the_folder():
    assert prepare("--train all.csv --valid all.csv --target-column other target --lang de") == 0
    manifest, example = read_manifest(Path("out")), next(read_examples(Path("out"), "train"))
    assert (manifest.task, manifest.target_lang) == ("text_to_text", "de")
    assert (example.references, example.extras["id"]) == (["brief 0", "short 0"], "0")


def test_a_blank_target_is_counted_and_shared_sources_are_reported(caplog):
    assert prepare("--train few.tsv --valid all.csv") == 0
    assert read_manifest(Path("out")).splits["train"].dropped_by_reason == {"no reference": 1}
    assert "train and valid share 1 of their sources" in caplog.text


def test_a_table_without_targets_is_prepared_with_a_warning(caplog):
    assert prepare("--train bare.csv") == 0
    assert inputs() == {"train": 1, "valid": 1, "test": 1}
    assert "bare.csv gives no references: its columns are 'Source', 'image_id'" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "all.csv --source-column text",
            "no column 'text', only 'source', 'target', 'other', 'id'",
        ),
        ("few.tsv --target-column summary", "no column 'summary', only 'source', 'target'"),
        ("all.csv --target-column Source", "'source' is given twice"),
        ("few.tsv", "needs 3 different sources with a reference, and has 2"),
        (".", "is a folder"),
        ("all.csv --encoding base64", "is not an encoding"),
        ("all.csv --valid few.tsv --valid-share 0.1", "leave out one"),
        ("all.csv --test few.tsv --test-share 0", "leave out one"),
        ("all.csv --valid few.tsv --seed 1", "--seed has nothing to split"),
        ("all.csv --valid-share 0", "must be over 0"),
        ("all.csv --valid-share 10%", "not a share"),
        ("all.csv --test-share nan", "not a share"),
        ("all.csv --valid-share 0.5 --test-share 0.5", "nothing to train on"),
        ("all.csv --valid-share 0.95", "nothing to train on"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(arguments, message, capsys):
    before = set(Path().iterdir())
    assert prepare(f"--train {arguments}") != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(Path().iterdir()) == before
