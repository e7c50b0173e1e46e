import json
import tracemalloc
from dataclasses import replace

import pytest

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared import build, read_examples, read_manifest
from dorb_fairseq.prepared.build import Settings, build_folder
from dorb_fairseq.prepared.examples import ItemExamples
from dorb_fairseq.prepared.pieces import PieceVocabulary

SETTINGS = Settings("wmt", "en", "de", vocab_size=400, max_length=10)
ONE = Example("one", ["eins", "ein\u2028s"], {"category": "number"})
TWO = Example("two", ["zwei"])
SPLITS = {"train": [ONE, TWO], "valid": [TWO]}
FLAWED = [Example("", ["null"]), Example("three", []), Example("a " * 10, ["zehn"])]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_training_inputs_are_filtered(tmp_path, caplog):
    examples = [ONE, *FLAWED, TWO]
    build_folder({"train": [*examples, Dropped("odd")], "valid": examples}, tmp_path, SETTINGS)
    assert list(read_examples(tmp_path, "train")) == [ONE, TWO]
    assert list(read_examples(tmp_path, "valid")) == examples
    reasons = {"empty source": 1, "no reference": 1, "odd": 1, "over 10 tokens": 1}
    whole = {"cut": {}, "lost_characters": {}}
    assert json.loads((tmp_path / "manifest.json").read_text()) == {
        "format_version": 2,
        "keeps_spacing": True,
        "task": "wmt",
        "source_lang": "en",
        "target_lang": "de",
        "vocabulary": "pieces",
        "options": {},
        "files": sorted(contents(tmp_path)),
        "splits": {
            "train": {"inputs": 2, "references": 3, "dropped": 4, "dropped_by_reason": reasons}
            | whole,
            "valid": {"inputs": 5, "references": 5, "dropped": 0, "dropped_by_reason": {}} | whole,
        },
    }
    assert caplog.messages == [
        f"valid: kept 1 of its inputs despite {fault}"
        for fault in ("an empty source", "no reference", "a text of over 10 tokens")
    ]


def test_training_has_an_item_for_each_reference(tmp_path):
    build_folder({"train": [ONE, TWO], "valid": [ONE, TWO]}, tmp_path, SETTINGS)
    assert [ItemExamples(tmp_path, "train")[i] for i in range(3)] == [ONE, ONE, TWO]
    assert [ItemExamples(tmp_path, "valid")[i] for i in range(2)] == [ONE, TWO]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"valid": []}, "valid split holds no input with a reference"),
        ({"valid": [Example("one", [])]}, "valid split holds no input with a reference"),
        ({"test": []}, "test split holds no input"),
        ({"train": FLAWED}, "every input of --train has over 10 tokens: raise --max-length"),
    ],
)
def test_a_failure_leaves_nothing(tmp_path, splits, message):
    with pytest.raises(DorbError, match=message):
        build_folder(SPLITS | splits, tmp_path / "out", SETTINGS)
    assert not list(tmp_path.iterdir())


def test_a_prepared_folder_is_replaced_only_on_request_and_on_success(tmp_path):
    out = tmp_path / "out"
    build_folder(SPLITS | {"test": [ONE]}, out, SETTINGS)
    before = contents(out)
    with pytest.raises(DorbError, match="pass --overwrite"):
        build_folder(SPLITS, out, SETTINGS)
    with pytest.raises(DorbError, match="valid split holds no input"):
        build_folder(SPLITS | {"valid": []}, out, SETTINGS, overwrite=True)
    assert contents(out) == before

    reusing = replace(SETTINGS, vocabulary=PieceVocabulary.load(out / "sentencepiece.model"))
    build_folder({"train": [TWO], "valid": [TWO]}, out, reusing, overwrite=True)
    assert contents(out)["dict.de.txt"] == before["dict.de.txt"]
    assert not list(out.glob("test.*"))
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("name", ["manifest.json", "notes.txt"])
def test_a_folder_that_is_not_prepared_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(DorbError, match="is not a prepared folder"):
        build_folder(SPLITS, tmp_path, SETTINGS, overwrite=True)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ('{"format_version": 3}', "has format_version 3, and this dorb_fairseq reads up to 2"),
        ('{"splits": {}}', "has no 'format_version'"),
        ('{"format_version": 1', "is damaged"),
        ("[]", "is damaged"),
        ('{"format_version": 1, "task": null}', "is damaged .*got `null` - at `..task`"),
    ],
)
def test_an_unknown_format_is_refused(tmp_path, manifest, message):
    (tmp_path / "manifest.json").write_text(manifest)
    with pytest.raises(DorbError, match=message):
        read_manifest(tmp_path)


def build_numbers(out, count):
    """The second half of the corpus has a word that the first lacks."""
    train = (Example(str(i), ["early" if i < count / 2 else "late"]) for i in range(count))
    build_folder({"train": train, "valid": [TWO]}, out, SETTINGS)


def test_the_vocabulary_sample_is_seeded_and_spans_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "SAMPLE_CHARACTERS_A_PIECE", 1)
    for name in "ab":
        build_numbers(tmp_path / name, 500)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert {"▁early", "▁late"} <= set(contents(tmp_path / "a")["dict.de.txt"].decode().split())


def test_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "SAMPLE_CHARACTERS_A_PIECE", 1)
    monkeypatch.setattr("dorb_fairseq.prepared.token_file._CHUNK_BYTES", 1024)
    peaks = []
    for count in (10, 500, 5000):  # the first run pays for imports
        tracemalloc.start()
        build_numbers(tmp_path / str(count), count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 8 * 4500  # less than one pointer for each further input
