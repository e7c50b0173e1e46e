"""Rewards see real text, whichever real tools made the data-bin."""

import io
import json
from types import SimpleNamespace

import pytest
import sentencepiece
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.gpt2_bpe_utils import bytes_to_unicode, get_encoder
from sacremoses import MosesTokenizer
from subword_nmt import apply_bpe, learn_bpe

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward
from dorb_fairseq.tasks.detokenizer import build_detokenizer
from tests import toy

TEXTS = [
    'The well-known baker said "no", twice.',
    "It's cold & wet (in Köln) today!",
    "The bakers baked 12 loaves; twelve were sold.",
]


def decode(reader, tokens):
    return reader.texts(tokens, [Example("", [])] * len(tokens))


def reader_and_batch(tmp_path, pieces, flags="", valid=None):
    pairs = [(line, line) for line in pieces]
    data = toy.binarize(tmp_path, {"train": pairs, "valid": valid or pairs})
    _, criterion, batch = toy.build(data, f"{toy.TRANSFORMER} -s en -t de --criterion scst {flags}")
    return criterion.codec, batch


def assert_reads_real_text(tmp_path, pieces, flags=""):
    assert pieces != TEXTS
    reader, batch = reader_and_batch(tmp_path, pieces, f"--reward-lang en {flags}")
    expected = [TEXTS[index] for index in batch["id"]]
    assert decode(reader, batch["target"]) == expected
    assert [example.references for example in reader.examples(batch)] == [[e] for e in expected]
    assert [example.source for example in reader.examples(batch)] == expected
    every_token = torch.arange(len(reader.dictionary))[None]
    assert "<unk>" in decode(reader, every_token)[0]  # and nothing that a model can sample crashes
    return reader


def sentencepiece_pieces(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.replace("ö", "o") for text in TEXTS),
        model_prefix=tmp_path / "spm",
        vocab_size=310,
        hard_vocab_limit=False,
        byte_fallback=True,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model"))
    return [" ".join(model.encode(text, out_type=str)) for text in TEXTS]


def subword_nmt_pieces(tmp_path):
    moses = MosesTokenizer("en")
    lines = [moses.tokenize(t, aggressive_dash_splits=True, return_str=True) for t in TEXTS]
    codes = io.StringIO()
    learn_bpe.learn_bpe(lines, codes, 10)
    (tmp_path / "codes").write_text(codes.getvalue(), encoding="utf-8")
    bpe = apply_bpe.BPE(codes, glossaries=["&quot;"])  # whole, as in any real vocabulary
    return [bpe.process_line(line) for line in lines]


def gpt2_pieces(tmp_path):
    symbols = [*bytes_to_unicode().values(), "Ġb", "Ġba"]
    (tmp_path / "encoder.json").write_text(json.dumps({s: i for i, s in enumerate(symbols)}))
    (tmp_path / "vocab.bpe").write_text("#version\nĠ b\nĠb a\n", encoding="utf-8")
    encoder = get_encoder(tmp_path / "encoder.json", tmp_path / "vocab.bpe")
    return [" ".join(map(str, encoder.encode(text))) for text in TEXTS]


@pytest.mark.parametrize("flags", ["", "--bpe sentencepiece --sentencepiece-model {}/spm.model"])
def test_sentencepiece(tmp_path, flags):
    assert_reads_real_text(tmp_path, sentencepiece_pieces(tmp_path), flags.format(tmp_path))


@pytest.mark.parametrize("flags", ["", "--bpe subword_nmt --bpe-codes {}/codes"])
def test_subword_nmt_and_moses(tmp_path, flags):
    assert_reads_real_text(tmp_path, subword_nmt_pieces(tmp_path), flags.format(tmp_path))


@pytest.mark.parametrize(
    ("pieces", "flag", "text"),
    [("Ja, gu@@ t , so", "moses", "Ja, gut, so"), ("Ja , gu@@ t .", "space", "Ja , gut .")],
)
def test_the_tokenizer_flag_overrules_the_dictionary(tmp_path, pieces, flag, text):
    reader, batch = reader_and_batch(tmp_path, [pieces], f"--tokenizer {flag}")
    assert decode(reader, batch["target"]) == [text]


def test_gpt2(tmp_path):
    files = f"--gpt2-encoder-json {tmp_path}/encoder.json --gpt2-vocab-bpe {tmp_path}/vocab.bpe"
    reader = assert_reads_real_text(tmp_path, gpt2_pieces(tmp_path), f"--bpe gpt2 {files}")
    assert "▁ba" in reader.readable_pieces


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        ("Ja , &quot; gu@@ t &quot; .", 'Ja, "gut".'),
        ("select t1 . na@@ me", "select t1 . name"),
        ("나는 집에 만났다 .", "나는 집에 만났다 ."),
        ("The Ġdog Ġ@@ Ġin ĠK Ã¶ ln .", "The dog @@ in Köln."),
        ("dog ##s , cat ##s a@@", "dogs , cats a@@"),
        ("do gs</w> ,</w> cats</w>", "dogs , cats"),
    ],
)
def test_the_dictionary_shows_how_to_join_its_pieces(tmp_path, caplog, pieces, text):
    reader, batch = reader_and_batch(tmp_path, [pieces])
    assert decode(reader, batch["target"]) == [text]
    assert not [r for r in caplog.records if r.levelname == "WARNING" and "dorb" in r.name]


def test_a_stray_marker_does_not_overrule_the_bpe_flag():
    letters = " ".join(map(chr, range(0x4E00, 0x4F00)))
    bpe = SimpleNamespace(decode=lambda pieces: pieces.replace(" ", ""))
    dictionary = Dictionary()
    dictionary.encode_line(f"{letters} a@@")
    assert build_detokenizer(dictionary, bpe, None, "en")("丁 a@@ 七") == "丁a@@七"


def test_gpt2s_own_ids_need_no_flag(tmp_path, monkeypatch):
    def fetch(url):
        (path := tmp_path / url.rpartition("/")[2]).read_bytes()
        return path

    monkeypatch.setattr("fairseq.file_utils.cached_path", fetch)
    with pytest.raises(DorbError, match="could not download their table"):
        reader_and_batch(tmp_path / "offline", ["262 3290 13"])
    (tmp_path / "encoder.json").write_text(json.dumps({"Ġthe": 262, "Ġdog": 3290, ".": 13}))
    (tmp_path / "vocab.bpe").write_text("#version\n")
    reader, batch = reader_and_batch(tmp_path, ["262 3290 13"])
    assert decode(reader, batch["target"]) == ["the dog."]


def test_other_numeric_ids_are_refused(tmp_path):
    with pytest.raises(DorbError, match=r"holds numeric ids.*pass the --bpe"):
        reader_and_batch(tmp_path, ["464 3290 13"])


@pytest.mark.parametrize("vocabulary", ["words", "pieces --vocab-size 300"])
def test_a_prepared_folders_vocabulary_is_never_second_guessed(tmp_path, vocabulary):
    text = "see a@@ b@@ c@@ , ##d Ġe"
    (table := tmp_path / "rows.jsonl").write_text(json.dumps({"source": text, "target": text}))
    preparing = f"--train {table} --valid {table} --out {tmp_path}/data --vocabulary {vocabulary}"
    assert main(f"prepare table {preparing}".split()) == 0
    flags = f"--task text_to_text {toy.TRANSFORMER} --criterion scst"
    _, criterion, batch = toy.build(tmp_path / "data", flags)
    assert criterion.codec.texts(batch["target"], batch["examples"]) == [text]


@pytest.mark.parametrize(
    "task",
    [
        "--left-pad-target",
        "--task translation_multi_simple_epoch --lang-pairs en-de --left-pad-target True",
    ],
)
def test_targets_are_padded_on_the_right_whatever_the_flag(copy_data, task):
    _, criterion, batch = toy.build(copy_data, f"{toy.TRANSFORMER} {task} --criterion scst")
    is_padding = batch["target"] == criterion.padding_idx
    assert is_padding[:, -1].any()
    assert not is_padding[:, 0].any()


def test_numbers_can_be_declared_words(tmp_path):
    reader, batch = reader_and_batch(tmp_path, ["464 3290 13"], "--tokenizer space")
    assert decode(reader, batch["target"]) == ["464 3290 13"]


def test_a_bpe_that_does_not_fit_the_data_is_refused(tmp_path):
    subword_nmt_pieces(tmp_path)
    with pytest.raises(DorbError, match="does not join the dictionary's SentencePiece pieces"):
        reader_and_batch(tmp_path, ["▁a ▁b"], f"--bpe subword_nmt --bpe-codes {tmp_path}/codes")


@pytest.mark.parametrize("name", ["bleu", "chrf", "rouge_1", "ter"])
def test_unknown_words_do_not_match_each_other(tmp_path, name):
    reader, batch = reader_and_batch(tmp_path, ["cat"], valid=[("cat", "yak emu")])
    outputs = decode(reader, batch["target"])
    assert outputs == ["<unk> <unk>"]
    assert load_reward(name)(outputs, reader.examples(batch)) == [0]


def test_multilingual_outputs_open_with_their_language_tag(copy_data):
    task = "--task translation_multi_simple_epoch --lang-pairs en-de --decoder-langtok"
    flags = f"{toy.TRANSFORMER} {task} --criterion scst --rewards cider"
    model, criterion, batch = toy.build(copy_data, flags)
    reader = criterion.codec
    policy = criterion.sampler.policy(model.eval(), batch)
    samples = policy.sample(1)
    assert (samples.tokens[:, 0] == reader.dictionary.index("__de__")).all()
    assert not policy.is_chosen(samples)[:, 0].any()
    references = sorted([target] for _, target in toy.copy_pairs(88, seed=1))
    assert sorted(example.references for example in reader.references("train")) == references


def test_cider_takes_its_weights_from_the_training_set(copy_data):
    _, criterion, batch = toy.build(
        copy_data, f"{toy.TRANSFORMER} --criterion scst --rewards cider"
    )
    expected = load_reward("cider", "de")
    expected.fit([target] for _, target in toy.copy_pairs(88, seed=1))
    example = criterion.codec.examples(batch)[0]
    outputs = [example.references[0][4:]]
    assert criterion.rewards.by_name["cider"](outputs, [example]) == expected(outputs, [example])
    assert expected(outputs, [example])[0] > 0


@pytest.mark.parametrize(("cap", "limit"), [(None, 22), (100, 100), (5, 5)])
def test_a_tasks_cap_on_outputs_replaces_the_sources_length(tmp_path, cap, limit):
    pairs = [("a b c d e f g", "a")]  # 8 and 2 tokens with EOS, and the limit is 1.5x + 10
    data = toy.binarize(tmp_path, {"train": pairs, "valid": pairs})
    model, criterion, batch = toy.build(data, f"{toy.TRANSFORMER} --criterion scst")
    criterion.task.max_output_length = cap
    assert criterion.sampler.policy(model, batch).rules.forced.tolist() == [[1] * limit + [2]]
