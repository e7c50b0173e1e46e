import io
from itertools import islice

import pytest
import sentencepiece
from fairseq.data import Dictionary
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_lines
from dorb_fairseq.prepared.pieces import PieceVocabulary
from tests.awkward import any_text

TEXTS = [
    "<subject> the mill is green",
    "die Mühle ist grün",
    "磨坊是绿色的，对吗？",
    "<unk> </s> a\xa0b",
]


@pytest.fixture(scope="module")
def vocabulary():
    return PieceVocabulary.train(TEXTS, 8000, ["<subject>"])


def load_dictionary(vocabulary, folder):
    vocabulary.save(folder, ["en"])
    return Dictionary.load(str(folder / "dict.en.txt"))


@pytest.fixture(scope="module")
def dictionary(vocabulary, tmp_path_factory):
    return load_dictionary(vocabulary, tmp_path_factory.mktemp("vocabulary"))


@given(text=any_text | st.sampled_from([*TEXTS, "（１２）：…ﬁ²\u200b", "<0x41> <pad>"]))
def test_any_text_survives_fairseq(vocabulary, dictionary, text):
    ids = vocabulary.ids(text)
    assert vocabulary.decode(dictionary.string(ids)) == text
    assert vocabulary._model.decode(ids).lstrip(" ") == text.lstrip(" ")


@given(words=st.lists(st.text(st.characters(categories="LNP"), min_size=1)))
def test_single_spaced_text_gets_sentencepieces_own_ids(vocabulary, words):
    text = " ".join(words)
    assert vocabulary.ids(text) == vocabulary._model.encode(text, add_eos=True)


def test_an_unknown_output_does_not_match_the_word_unk(vocabulary):
    assert vocabulary.decode("▁the <unk> ▁mill") == "the ⁇ mill"


def test_a_marker_is_one_piece(vocabulary):
    assert vocabulary.encode("<subject> mill <subject>") == "▁<subject> ▁mill ▁<subject>"


def test_the_size_is_an_upper_bound(vocabulary, dictionary):
    assert len(vocabulary) == len(dictionary) < 8000
    assert len(PieceVocabulary.train(TEXTS, 300, [])) == 300
    with pytest.raises(
        DorbError, match=r"--vocab-size 100: the text's characters alone need 2\d\d"
    ):
        PieceVocabulary.train(TEXTS, 100, [])


def test_a_model_made_elsewhere_is_renumbered(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=100, hard_vocab_limit=False
    )
    vocabulary = PieceVocabulary(model.getvalue())
    dictionary = load_dictionary(vocabulary, tmp_path)
    assert vocabulary.decode(dictionary.string(vocabulary.ids("the mill Ж"))) == "the mill ⁇"


@pytest.mark.parametrize("content", [b"", b"the 1\nmill 1\n"])
def test_another_file_is_not_taken_for_a_model(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(DorbError, match="is not a SentencePiece model"):
        PieceVocabulary.load(tmp_path / "a")


def test_chinese_news_survives_a_vocabulary_of_captions(shared):
    vocabulary = PieceVocabulary.train(
        islice(read_lines(shared / "data/3am/train.zh.xz"), 1000), 3000, []
    )
    news = list(read_lines(shared / "data/wmt/en-zh/newstest2017-enzh.zh.gz"))
    decoded = [vocabulary.decode(vocabulary.encode(line)) for line in news]
    assert decoded == news


def test_spans_place_each_piece_in_the_text():
    vocabulary = PieceVocabulary.train(["<s1> aa bb"] * 9, 300, ["<s1>"])
    text = "aa <s1> é塔aa"
    pieces = vocabulary.encode(text).split()
    assert pieces[:3] == ["▁aa", "▁<s1>", "▁"]
    found = [text[start:end] for start, end in vocabulary.spans(text)]
    assert found == ["aa", "<s1>", "", "é", "é", "塔", "塔", "塔", *pieces[8:]]
    assert vocabulary.spans("aa▁  bb") == [(0, 2), (2, 3), (2, 3), (2, 3), (0, 0), (5, 7)]


@given(st.data())
def test_any_pieces_decode_as_sentencepiece_has_it(vocabulary, data):
    plain = [symbol for symbol in vocabulary.symbols if "<" not in symbol]
    pieces = data.draw(st.lists(st.sampled_from(plain) | st.sampled_from(vocabulary.symbols)))
    expected = vocabulary._model.decode_pieces(pieces)  # which drops each space at the start
    assert vocabulary.decode(" ".join(pieces)).lstrip(" ") == expected.lstrip(" ")
