import json
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared import read_examples, read_manifest
from dorb_fairseq.prepared.build import Settings, build_folder

ROWS = "source,target\n" + "".join(f"text {n},short {n}\n" for n in range(9))
LOOKALIKES = [
    *("my.examples.csv", "dict.medical.txt", "features.json", "features.bin", "planner.pt"),
    *("tokenizer/notes.md", "tokenizer/tokenizer.json", "old.en-de.en.bin", "runs/a/model.pt"),
    *("test.source-en.en.bin", "sentencepiece.model", ".hidden"),
]
WORDS = Settings("text_to_text", "source", "en", 400, 50, vocabulary="words")
PAIRS = [Example("one", ["eins"])]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(ROWS)


def prepare(flags):
    return main(f"prepare table --out d --vocabulary words {flags}".split())


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@given(st.sets(st.sampled_from(LOOKALIKES)), st.booleans())
def test_overwriting_gives_a_fresh_folder_plus_the_users_files(tmp_path_factory, names, is_listed):
    out, fresh = (tmp_path_factory.mktemp(name) for name in ("out", "fresh"))
    build_folder({"train": PAIRS, "valid": PAIRS, "test": [Example("two", [])]}, out, WORDS)
    if not is_listed:  # as the first release wrote it
        manifest = json.loads((out / "manifest.json").read_bytes())
        del manifest["files"]
        (out / "manifest.json").write_text(json.dumps(manifest))
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    settings = Settings("wmt", "fr", "de", 400, 50, vocabulary="words")
    for folder in (out, fresh):
        build_folder({"train": PAIRS, "valid": PAIRS}, folder, settings, overwrite=True)
    assert contents(out) == contents(fresh) | dict.fromkeys(names, b"mine")


def test_the_input_may_lie_in_the_folder():
    prepare("--train a.csv")
    Path("d/my.examples.csv").write_text(ROWS.replace("short", "brief"))
    assert prepare("--train d/my.examples.csv --overwrite") == 0
    assert Path("d/my.examples.csv").read_text() == ROWS.replace("short", "brief")
    assert next(read_examples(Path("d"), "train")).references[0].startswith("brief")


@pytest.mark.parametrize("name", ["d/train.examples.jsonl", "link.jsonl"])
def test_an_input_is_not_replaced_even_if_prepare_wrote_it(name, capsys):
    prepare("--train a.csv")
    Path("link.jsonl").symlink_to("d/train.examples.jsonl")
    before = contents("d")
    assert prepare(f"--train {name} --target-column references --overwrite") == 1
    assert f"{name} is an input" in capsys.readouterr().err
    assert contents("d") == before


def test_a_users_file_or_link_under_a_name_that_is_needed_stops_it(capsys):
    prepare("--train a.csv --test-share 0")
    Path("d/test.examples.jsonl").write_text("mine")
    before = contents("d")
    assert prepare("--train a.csv --overwrite") == 1
    assert "test.examples.jsonl is needed" in capsys.readouterr().err
    assert contents("d") == before

    Path("d/dict.en.txt").unlink()
    Path("d/dict.en.txt").symlink_to("../a.csv")
    assert prepare("--train a.csv --test-share 0 --overwrite") == 1
    assert Path("d/dict.en.txt").read_text() == ROWS


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_a_folder_is_never_read_half_replaced(fault, monkeypatch):
    def fail_once(path, target):
        if target.name == "train.examples.jsonl":
            patch.undo()
            raise fault
        return path.rename(target)

    prepare("--train a.csv")
    Path("a.csv").write_text(ROWS.replace("short", "brief"))
    prepare("--train a.csv --out fresh")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_once)
        assert prepare("--train a.csv --overwrite") != 0
    if fault is OSError:
        with pytest.raises(DorbError, match="run `dorb prepare` again"):
            read_manifest(Path("d"))
        assert prepare("--train a.csv --overwrite") == 0
    assert contents("d") == contents("fresh")


def test_a_folder_of_the_first_release_opens_and_is_replaced_whole(shared):
    with tarfile.open(shared / "released/db1a506.tar.xz") as archive:
        for member in archive:
            if member.isfile() and Path(member.name).parent.name == "data":
                Path("d").mkdir(exist_ok=True)
                Path("d", Path(member.name).name).write_bytes(archive.extractfile(member).read())
    assert len(list(read_examples(Path("d"), "test"))) == 100
    Path("d/dict.medical.txt").write_text("mine")
    planner = Path("d/planner.pt").read_bytes()
    assert prepare("--train a.csv --overwrite") == prepare("--train a.csv --out fresh") == 0
    assert contents("d") == contents("fresh") | {"dict.medical.txt": b"mine", "planner.pt": planner}
