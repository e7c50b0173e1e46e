"""A stock data-bin as --data, made by `fairseq-preprocess`."""

import json
import re
from pathlib import Path

import pytest
import sacrebleu
from fairseq import options
from fairseq_cli import preprocess

from dorb_fairseq.cli import main

ENGLISH = ["The boy doesn't eat, I think.", "A dog runs home.", "It costs 5 € today."]
GERMAN = ["Der Junge isst's nicht, denke ich.", "Ein Hund läuft heim.", "Es kostet heute 5 €."]
OUTPUTS = ["Der Hund isst's nicht, denke ich.", "Ein Junge läuft heim.", "Es kostet 5 €."]
BLEU = pytest.approx(sacrebleu.corpus_bleu(OUTPUTS, [GERMAN]).score)


def sentencepiece(text):
    pieces = re.findall(r"▁?(?:\w{1,3}|[^▁])", "▁" + text.replace(" ", "▁"))
    return " ".join(pieces).replace("€", " <0xE2> <0x82> <0xAC>")


def moses_and_bpe(text):
    tokens = re.sub("([,.])", r" \1", text).replace("'", " &apos;")
    return re.sub(r"\b([A-Z]\w)(?=\w)", r"\1@@ ", tokens)


def binarize(splits, flags="", langs=("en", "de"), split=str):
    """From {name: (sources, targets)}. The first split makes the dictionaries."""
    for name, sides in splits.items():
        for lang, texts in zip(langs, sides, strict=True):
            Path(f"{name}.{lang}").write_text("".join(f"{split(x)}\n" for x in texts), "utf-8")
    train, *tests = splits
    flags += f" -s {langs[0]} -t {langs[1]} --trainpref {train} --testpref {','.join(tests)}"
    preprocess.main(options.get_preprocessing_parser().parse_args(flags.split()))


SPLITS = {"train": (ENGLISH * 2, GERMAN + OUTPUTS), "test": (ENGLISH, GERMAN)}


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(outputs=OUTPUTS, sources=ENGLISH, flags="--split test"):
        rows = enumerate(zip(sources, outputs, strict=True))
        Path("log").write_text("".join(f"S-{i}\t{s}\nD-{i}\t-1.0\t{d}\n" for i, (s, d) in rows))
        capsys.readouterr()
        status = main(f"score --hyp log --data data-bin --metrics bleu --json {flags}".split())
        out, err = capsys.readouterr()
        return err if status else json.loads(out)["bleu"]

    return run


@pytest.mark.parametrize("impl", ["mmap", "lazy", "raw"])
def test_pieces_are_joined_on_both_sides(score, impl):
    binarize(SPLITS, f"--dataset-impl {impl}", split=sentencepiece)
    pieces = list(map(sentencepiece, OUTPUTS))
    post_processed = [text.replace(" ", "").replace("▁", " ") for text in pieces]
    for outputs in (pieces, post_processed, OUTPUTS):
        assert score(outputs, map(sentencepiece, ENGLISH))["score"] == BLEU
    assert "lang:de" in score()["signature"]


def test_moses_escapes_are_undone_on_both_sides(score):
    binarize(SPLITS, split=moses_and_bpe)
    pieces = list(map(moses_and_bpe, GERMAN))
    for outputs in (pieces, [text.replace("@@ ", "") for text in pieces]):
        assert score(outputs)["score"] == pytest.approx(100)


def test_unknown_words_match_nothing_and_are_reported(score, caplog):
    binarize({"train": (ENGLISH, OUTPUTS), "test": (ENGLISH, GERMAN)})
    outputs = [text.replace("heute", "<unk>") for text in GERMAN]
    assert score(outputs)["score"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [GERMAN]).score)
    assert "hold <unk>" in caplog.text
    assert "give the raw references" in caplog.text


def test_whole_words_that_are_also_pieces_keep_their_spaces(score):
    def by_letter(text):
        return " ".join(f"▁{text}".replace(" ", "▁"))

    texts = ["a b c d e", "b c d e a", "e d c b a"]
    binarize({"train": (ENGLISH, texts), "test": (ENGLISH, texts)}, split=by_letter)
    for outputs in (texts, map(by_letter, texts)):
        assert score(outputs)["score"] == pytest.approx(100)


def test_a_table_may_hold_words_that_the_folder_lost(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sources = [*ENGLISH[:2], "It costs 5 € tomorrow."]
    binarize({**SPLITS, "test": (sources, GERMAN)})
    rows = (json.dumps({"source": x, "output": y}) for x, y in zip(sources, OUTPUTS, strict=True))
    Path("hyp").write_text("\n".join(rows))
    capsys.readouterr()
    command = "score --hyp hyp --data data-bin --split test --metrics bleu --json"
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out)["bleu"]["score"] == BLEU


def test_splits_and_directions_are_kept_apart(score):
    binarize({**SPLITS, "other": (ENGLISH[::-1], GERMAN[::-1])})
    assert score()["score"] == BLEU
    assert "is of other inputs" in score(flags="--split test1")
    assert "only test, test1, train" in score(flags="--split valid")
    assert "is of other inputs" in score(ENGLISH, GERMAN)
    assert score(ENGLISH, GERMAN, "--split test --lang en")["score"] == pytest.approx(100)

    splits = {"train": (ENGLISH, OUTPUTS), "test": (ENGLISH, OUTPUTS)}
    binarize(splits, "--srcdict data-bin/dict.en.txt", langs=("en", "pt-BR"))
    assert "--lang-pair: de-en, en-de, en-pt-BR, pt-BR-en" in score()
    assert score(flags="--split test --lang de")["score"] == BLEU
    assert score(flags="--split test --lang-pair en-pt-BR")["score"] == pytest.approx(100)


def test_sides_that_are_not_languages(score):
    binarize(SPLITS, langs=("source", "target"))
    assert "lang:en" in score()["signature"]
    assert score(flags="--split test --lang de")["score"] == BLEU


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.en-de.de.idx", None, "has no target side"),
        ("test.en-de.de.idx", "nonsense", "is damaged"),
        ("test.en-de.de.bin", "ab", "is damaged"),
        ("test.en-de.de.bin", None, "is damaged"),
        ("dict.de.txt", "Hund 1\n", "of another dictionary"),
        ("dict.de.txt", "Hund\n", "dict.de.txt cannot be read"),
        ("dict.de.txt", "7 1\n8 1\n", "holds numeric ids"),
    ],
)
def test_folders_without_readable_references(score, name, content, message):
    binarize(SPLITS)
    path = Path("data-bin", name)
    path.unlink() if content is None else path.write_text(content)
    assert message in score()
