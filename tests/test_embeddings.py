import gzip
import sys

import numpy as np
import pytest

from dorb_fairseq.embeddings import load_embeddings
from dorb_fairseq.errors import DorbError

WORDS = ["boy", "Apple", "apple", "ing", "bo", ".", "猫", "<unk>", "</s>", "boy"]


@pytest.fixture
def write(tmp_path):
    def write(content, name="vectors.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    "expected",
    [
        {"▁boy": 1, "▁Boy": 1, "▁Apple": 2, "▁APPLE": 3, "ing": 0, "▁": 0, ".": 6, "猫": 7},
        {"boy": 1, "bo@@": 0, "ing": 4, "Apple": 2},
        {"apple": 3, "bo": 5, "girl": 0, "<unk>": 0, "</s>": 0, "<pad>": 0, "": 0},
    ],
    ids=["sentencepiece", "subword-nmt", "words"],
)
def test_only_whole_words_get_a_word_vector(write, expected):
    path = write("".join(f"{word} {n} {-n}\n" for n, word in enumerate(WORDS, start=1)))
    vectors = load_embeddings(path, list(expected))
    assert vectors.dtype == np.float32
    assert vectors.tolist() == [[n, -n] for n in expected.values()]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("a 1 -2.5e-1\nb 3 4", "glove.txt"),
        ("2 2\na 1 -0.25 \nb 3 4 \n", "fasttext.vec"),
        ("\ufeff2 2\r\n\r\na 1 -0.25\r\n \r\nb 3 4\r\n", "windows.txt"),
        ("\ufeffa\t1\t-0.25\nb\t3  4\n", "no_suffix"),
        ("a 1 -0.25\n. . . 9 9\nb name@host 9 9\nb\xa0c 9 9\n\x85 9 9\nb 3 4\n", "spaces.txt"),
        (b"a 1 -0.25\ncut\xe4\xb8 9 9\nb 3 4\n", "word2vec.txt"),
        (gzip.compress(b"a 1 -0.25\nb 3 4\n", mtime=0), "packed.txt.gz"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_reads_each_layout(write, content, name):
    assert load_embeddings(write(content, name), ["b", "a"]).tolist() == [[3, 4], [1, -0.25]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\n\nz 3\n", ", line 3: expected a word and 2 numbers, found 1"),
        ("a 1 2\nz 3 4 5\n", ", line 2: expected a word and 2 numbers, found 3"),
        ("1 3\na 1 2\n", ", line 2: expected a word and 3 numbers, found 2"),
        ("z\na\n", ", line 1: expected a word and its numbers"),
        ("a 1 2\nz 3 four\n", ", line 2: 'four' is not a number"),
        ("a 1 nan\n", ", line 1: 'nan' is not a number"),
        ("a 1 1e99\n", ", line 1: '1e99' is not a number"),
        ("a 1 2.3.4\n", ", line 1: '2.3.4' is not a number"),
        (b"1 2\na " + np.float32([1, 0.3]).tobytes(), ", line 2: this is binary data"),
        ("\n", " is empty"),
        (b"\xba\x16\r\0\0 \x01\n", ", line 1: this is binary data"),
        ("a 1 2\rb 3 4\r", " ends its lines with CR alone"),
        ("a 1 2\r\n".encode("utf-16"), " is UTF-16 text"),
        ("z 1 2\n", " has a vector for none of the 2 symbols"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(write, content, message):
    with pytest.raises(DorbError, match=f"vectors.txt{message}"):
        load_embeddings(write(content), ["a", "b"])


@pytest.mark.parametrize("source", ["glove.txt", "data/cc.de.vec.gz", "./vectors", "a/b/vectors"])
def test_a_missing_file_is_not_taken_for_a_model(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DorbError, match="No such file"):
        load_embeddings(source, ["a"])


def test_real_glove_puts_related_words_close(shared):
    path = shared / "data/glove/glove.6B.50d-relativized.txt.xz"
    symbols = ["▁French", "▁german", "▁goal", "ing"]
    french, german, goal, ending = load_embeddings(str(path), symbols)
    assert french.shape == (50,)
    assert np.corrcoef(french, german)[0, 1] > 0.6 > 0.4 > np.corrcoef(french, goal)[0, 1]
    assert not ending.any()


def save_model(folder, tokenizer):
    """Saves a tiny model with this tokenizer, and returns each token's embedding."""
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    vocabulary = tokenizer.get_vocab()
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = BertModel(BertConfig(vocab_size=len(vocabulary), intermediate_size=4, **sizes))
    model.save_pretrained(folder)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    table = model.embeddings.word_embeddings.weight.detach().numpy()
    return {token: table[index] for token, index in vocabulary.items()}


def numbered(tokens):
    return {token: index for index, token in enumerate(tokens.split())}


def test_a_wordpiece_model_gives_the_mean_of_its_tokens(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordPiece(numbered("[PAD] [UNK] boy play ing ##ing")))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    of = save_model(tmp_path, tokenizer)

    vectors = load_embeddings(str(tmp_path), ["▁boy", "▁playing", "ing", "▁ing", "▁zoo", "<unk>"])

    expected = [of["boy"], (of["play"] + of["##ing"]) / 2, of["##ing"], of["ing"]]
    np.testing.assert_allclose(vectors, [*expected, np.zeros(4), np.zeros(4)])


def test_a_byte_level_model_tells_word_starts_from_continuations(tmp_path):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokenizer = Tokenizer(models.BPE(numbered("[PAD] [UNK] Ġ a b Ġa é Ã ©"), [("Ġ", "a")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    of = save_model(tmp_path, tokenizer)

    vectors = load_embeddings(str(tmp_path), ["▁a", "a", "▁b", "é"])

    # A lone space is left out. The token "é" is one byte, and the letter is two others.
    np.testing.assert_allclose(vectors, [of["Ġa"], of["a"], of["b"], (of["Ã"] + of["©"]) / 2])


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(DorbError, match=r"not a word-vector file, and .* no config"):
        load_embeddings(str(tmp_path), ["a"])


def test_a_model_without_transformers_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(DorbError, match=r"dorb-fairseq\[hf\]"):
        load_embeddings("owner/model-0.5B", ["a"])
