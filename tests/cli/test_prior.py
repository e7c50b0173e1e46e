import math

import pytest
import torch

from dorb_fairseq.cli import main
from dorb_fairseq.decoding.adapter import ModelAdapter
from dorb_fairseq.prepared.pieces import PieceVocabulary
from tests import tiny_seq2seq, toy

VECTORS = "cat 1 0\ndog 3 4\nant 0 1\n"


@pytest.fixture
def vectors(tmp_path):
    (tmp_path / "vectors.txt").write_text(VECTORS)
    return tmp_path / "vectors.txt"


@pytest.fixture
def prior(capsys):
    """Runs the command, and returns its text and {token: share} in the order of its tables."""

    def run(flags):
        assert main(["prior", *flags.split()]) == 0
        text = capsys.readouterr().out
        rows = [line.split() for line in text.splitlines() if line.endswith("%")]
        return text, {row[1]: float(row[3][:-1]) / 100 for row in rows if row[0].isdigit()}

    return run


@pytest.mark.parametrize("content", [VECTORS, "\ufeff3 2\r\n\r\n" + VECTORS.replace("\n", "\r\n")])
def test_a_vector_file_alone_by_hand(vectors, prior, content):
    vectors.write_bytes(content.encode())
    text, shares = prior(f"Cat --embeddings {vectors} --temperature 0.5 --top 1 --also ant yak")
    total = math.exp(2) + math.exp(1.2) + 1  # cosines 1, 0.6 and 0
    assert shares == pytest.approx({"cat": math.exp(2) / total, "ant": 1 / total}, rel=5e-3)
    assert "'Cat' is not one token, so 'cat' is shown" in text
    assert text.split()[-4:] == ["yak", "no", "vector", "0%"]


def test_asked_words_past_the_vocabulary_size_join_it(vectors, prior):
    assert list(prior(f"cat --embeddings {vectors} --vocab-size 1 --also ant")[1]) == ["cat", "ant"]


@pytest.mark.slow
@pytest.mark.parametrize("own", [True, False], ids=["checkpoint", "dictionary"])
def test_the_prior_is_the_one_that_training_uses(copy_data, fine_tune, vectors, prior, own):
    flags = f"{fine_tune} --criterion apdc --prior-reference-share 0.6"
    extra = "" if own else f"--prior-embeddings {vectors}"
    model, criterion, _ = toy.build(copy_data, f"{flags} {extra}")
    checkpoint = toy.parse(copy_data, flags).finetune_from_model
    model.load_state_dict(torch.load(checkpoint)["model"])
    index = criterion.codec.dictionary.index
    expected = criterion.update.prior.freeze(ModelAdapter(model)).probabilities(
        torch.tensor([index("dog")])
    )[0]

    source = f"--checkpoint {checkpoint}" if own else f"--data {copy_data} --embeddings {vectors}"
    _, shares = prior(f"dog {source} --reference-share 0.6 --top 3")
    assert list(map(index, shares)) == expected.topk(3).indices.tolist()
    assert list(shares.values()) == pytest.approx(expected.topk(3).values.tolist(), rel=5e-3)


def test_plain_words_are_found_among_pieces(tmp_path, vectors, prior):
    PieceVocabulary.train(["cat dog hen"] * 5, 300, []).save(tmp_path, ["de", "en"])
    flags = f"--data {tmp_path} --embeddings {vectors}"
    text, shares = prior(f"cat hen dogg {flags}")
    assert set(shares) == {"▁cat", "▁dog"}
    assert "▁hen has no vector, so it keeps all of its prior" in text
    assert "'dogg' is 2 pieces, each with its own prior: ▁dog g" in text
    assert "of the text" not in text  # every count is 1


def test_a_pretrained_vocabulary_needs_no_checkpoint(tmp_path, vectors, prior):
    (table := tmp_path / "a.csv").write_text("source,target\ncat,dog\n")
    flags = f"--hf-tokenizer {tiny_seq2seq.save('t5', tmp_path / 't5')} --out {tmp_path}/d"
    assert main(f"prepare table --train {table} --valid {table} {flags}".split()) == 0
    _, shares = prior(f"cat --data {tmp_path}/d --embeddings {vectors} --temperature 0.5 --top 99")
    assert shares["▁cat"] / shares["▁dog"] == pytest.approx(math.exp(2 - 1.2), rel=1e-2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("cat", "name the vectors with --embeddings"),
        ("cat --embeddings owner/model", "a Hugging Face model needs --data too"),
        ("cat --embeddings {v} --reference-share 1", "must be from 0.001 to 0.9999"),
        ("cat --embeddings {v} --data {d} --vocab-size 5", "--vocab-size has no effect"),
        ("cat --embeddings {v} --data {d} --target-lang fr", "there is no dictionary"),
        ("cat --embeddings {v} --data {v.parent}", "pass --target-lang"),
        ("yak --embeddings {v} --data {d}", "'yak' is not one token of the dictionary"),
        ("cat --checkpoint {v}", "is not a fairseq checkpoint"),
    ],
)
def test_bad_input_gets_one_line(copy_data, vectors, capsys, flags, message):
    assert main(["prior", *flags.format(v=vectors, d=copy_data).split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.slow
def test_glove_puts_a_kid_nearer_a_boy_than_an_apple(shared, prior):
    glove = shared / "data/glove/glove.6B.100d.top20k.txt.xz"
    _, shares = prior(f"boy --embeddings {glove} --vocab-size 2000 --top 1 --also apple kid")
    assert list(shares) == ["boy", "kid", "apple"]
    assert shares["kid"] > 100 * shares["apple"]
