"""From `dorb prepare` to rewards and fairseq's printed lines, with our own vocabularies."""

import io
import json

import pytest
import sentencepiece
from hypothesis import given

from dorb_fairseq.cli.prepare.summary import describe
from dorb_fairseq.example import Example
from dorb_fairseq.files import read_lines
from dorb_fairseq.prepared.build import Settings, build_folder
from dorb_fairseq.prepared.pieces import PieceVocabulary
from dorb_fairseq.prepared.vocabulary import SPECIALS
from dorb_fairseq.prepared.words import WordVocabulary
from dorb_fairseq.text.lines import from_one_line, to_one_line
from tests import awkward, toy
from tests.awkward import TEXTS

KINDS = ["pieces", "words"]


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    manifest = awkward.prepare(folder, TEXTS, request.param)
    assert not any(counts.lost_characters for counts in manifest.splits.values())
    return folder


def foreign(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(awkward.WORDS), "a fine mill"]),
        model_writer=model,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return PieceVocabulary(model.getvalue())


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"byte_fallback": True},
        {"byte_fallback": True, "add_dummy_prefix": False},
        {"byte_fallback": True, "treat_whitespace_as_suffix": True},
    ],
    ids=lambda options: "+".join(options) or "default",
)
def users_model(request):
    return foreign(**request.param), bool(request.param)


def come_back(vocabulary, text):
    symbols, ids = [*SPECIALS, *vocabulary.symbols], vocabulary.ids(text)
    back = vocabulary.decode(" ".join(symbols[index] for index in ids[:-1]))
    return back, vocabulary.lost_characters(text, ids)


def test_a_model_that_writes_its_reference_earns_the_top_reward(folder):
    sources, outputs = awkward.read_back(folder)
    assert sources == outputs == TEXTS
    assert awkward.lowest_rewards(outputs, TEXTS) == pytest.approx(
        dict.fromkeys(awkward.METRICS, 1)
    )


def test_each_text_is_one_line_of_fairseq_generate(folder, tmp_path, capsys):
    task = "--user-dir dorb_fairseq --task text_to_text"
    checkpoint = toy.train(
        folder, tmp_path, f"{task} {toy.TRANSFORMER} --max-update 1 --disable-validation"
    )
    toy.generate(folder, checkpoint, f"{task} --score-reference --results-path {tmp_path}")
    rows = [line.split("\t") for line in read_lines(tmp_path / "generate-valid.txt")]
    for kind, width in (("S", 2), ("T", 2), ("D", 3)):
        printed = {row[0]: from_one_line(row[-1]) for row in rows if len(row) == width}
        assert [printed[f"{kind}-{index}"] for index in range(len(TEXTS))] == TEXTS


def test_typed_marks_give_the_tokens_of_prepared_text(folder):
    task = awkward.open_task(folder)
    task.load_dataset("valid")
    for index in (0, 4, 5, 6, 7):  # fairseq strips a typed line, so no space is at an end
        (typed,), _ = task.get_interactive_tokens_and_lengths([to_one_line(TEXTS[index])], str)
        assert typed.equal(task.dataset("valid")[index]["source"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_of_version_0_1_flattens_text_as_its_model_knows_it(tmp_path, kind):
    awkward.prepare(tmp_path, ["the mill is green"], kind)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["format_version"] == 1  # so that version reads it too
    del manifest["keeps_spacing"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    task = awkward.open_task(tmp_path)
    mark = "▁" if kind == "pieces" else "￭"
    lines = [f"the  mill␊is\xa0Zed{mark}green", "the mill is Zed green"]
    (typed, plain), _ = task.get_interactive_tokens_and_lengths(lines, str)
    assert typed.equal(plain)


def test_a_folder_whose_tokens_spell_spacing_is_of_version_2(folder):
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 2


@given(text=awkward.texts_of(*awkward.WORDS, *awkward.SPACES, "▁"))
def test_a_users_model_keeps_the_spacing_that_it_can_write(users_model, text):
    vocabulary, has_bytes = users_model
    unwritable = set() if has_bytes else {c for c in text if c.isspace() or c == "▁"} - {" "}
    expected = "".join(" " if c in unwritable else c for c in text)
    assert come_back(vocabulary, text) == (expected, unwritable)


@given(text=awkward.any_text)
def test_a_users_model_reports_every_change_and_no_other(users_model, text):
    back, lost = come_back(users_model[0], text)
    assert bool(lost) == (back != text)
    assert lost <= {*text, " "}


def test_what_a_users_model_loses_is_named(tmp_path):
    texts = ["a ﬁne\nmill", "the Ж  mill\n", "the mille\u0301\xa0"]
    counts = awkward.prepare(tmp_path, texts, foreign()).splits["valid"]
    assert counts.lost_characters == {"\n": 2, "ﬁ": 1, "Ж": 1, "\u0301": 1, "\xa0": 1}
    assert list(describe(counts, 9))[-1].endswith(
        ": line breaks 2, 'ﬁ' 1, 'Ж' 1, no-break space 1, combining acute accent 1"
    )


def test_what_a_word_vocabulary_loses_is_named(tmp_path):
    valid = [Example("a", ["a\tb"]), Example("Zed", ["b\nZed", "Ann"]), Example("\t", ["a\tb"])]
    splits = {"train": [Example("a", ["a\nb"])], "valid": valid}
    settings = Settings("text_to_text", "source", "en", 99, 99, vocabulary="words")
    counts = build_folder(splits, tmp_path, settings).splits["valid"]
    assert counts.lost_characters == {"\t": 1, "<unk>": 1}
    assert awkward.read_back(tmp_path)[1] == ["a b", "b\nZed", "a\tb"]
    _, words, characters = describe(counts, 9)
    assert words.startswith("inputs with words that become <unk>: 1")
    assert characters.endswith(": tabs 1")


@pytest.mark.parametrize(
    ("kind", "method"), [(PieceVocabulary, "ids"), (WordVocabulary, "unknown_words")]
)
def test_a_source_is_encoded_once_for_all_its_references(tmp_path, monkeypatch, kind, method):
    seen, original = [], getattr(kind, method)
    monkeypatch.setattr(
        kind, method, lambda self, x, *more: seen.append(x) or original(self, x, *more)
    )
    train = [Example("the source", [f"reference {number}" for number in range(40)])]
    settings = Settings("wmt", "en", "de", 400, 99, vocabulary=kind.kind)
    build_folder({"train": train, "valid": [Example("a", ["b"])]}, tmp_path, settings)
    assert seen.count("the source") == 1
