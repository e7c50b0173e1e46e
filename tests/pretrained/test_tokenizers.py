"""Text through real tokenizers, each with a <sep> of the user's own."""

import functools
import json
import pickle

import pytest
import transformers
from hypothesis import given

from dorb_fairseq.cli import main
from dorb_fairseq.cli.prepare.summary import describe
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from tests import awkward, tiny_seq2seq, toy
from tests.awkward import TEXTS

T5 = ["google-t5/t5-small", "google/flan-t5-small"]
BYTE_LEVEL = ["facebook/bart-large-cnn", "openai-community/gpt2"]
ADDED = ["one <sep> two<sep>three <extra_id_0> four<extra_id_1>", "<extra_id_0>green <sep> <sep>."]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    @functools.cache
    def load(name):
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        except OSError:
            return None
        tokenizer.add_tokens(["<sep>"], special_tokens=True)
        tokenizer.add_tokens(["café", "New York"] if name in BYTE_LEVEL else [])
        tokenizer.save_pretrained(folder := tmp_path_factory.mktemp("tokenizer"))
        return TokenizerVocabulary(str(folder), prefix="Say:")

    return lambda name: load(name) or pytest.skip(f"needs the tokenizer of {name} from the hub")


def come_back(vocabulary, text):
    ids = vocabulary.ids(text)
    assert ids.index(vocabulary.eos) == len(ids) - 1
    back = vocabulary.decode(" ".join(vocabulary.symbols[index] for index in ids))
    return back, vocabulary.lost_characters(text, ids)


def prepare(folder, texts, vocabulary):
    return awkward.prepare(folder, texts, vocabulary, prefix=vocabulary.prefix, spellings={})


@pytest.mark.slow
@pytest.mark.parametrize("name", BYTE_LEVEL)
@given(text=awkward.any_text)
def test_a_byte_level_tokenizer_keeps_any_text(real, name, text):
    assert come_back(real(name), text) == (text, set())


@pytest.mark.slow
@pytest.mark.parametrize("name", T5)
@given(text=awkward.texts_of(*awkward.WORDS, *awkward.SPACES, "<sep>", "<extra_id_0>"))
def test_t5_changes_only_spacing_and_says_so(real, name, text):
    back, lost = come_back(real(name), text)
    assert back == " ".join(text.split())
    assert lost - {" "} == set(filter(str.isspace, text)) - {" "}
    assert (" " in lost) == ("  " in text or text != text.strip(" "))


@pytest.mark.parametrize("name", T5)
@given(text=awkward.any_text)
def test_t5_reports_every_change_and_no_other(real, name, text):
    back, lost = come_back(real(name), text)
    assert bool(lost) == (back != text)
    assert all(text.count(c) > back.count(c) for c in lost - {" "})


@pytest.mark.parametrize("name", [*T5, *BYTE_LEVEL])
@given(text=awkward.texts_of(*awkward.WORDS, " ", "\n", "<sep>", "<extra_id_0>"))
def test_a_source_gets_the_tokenizers_own_ids(real, name, text):
    vocabulary = real(name)
    own = vocabulary.tokenizer(f"Say: {text}" if text else "Say:").input_ids
    assert vocabulary.source_ids(text) == own + [vocabulary.eos] * ("gpt2" in name)


@pytest.mark.slow
@pytest.mark.parametrize("name", BYTE_LEVEL)
def test_rewards_get_the_reference_back(real, tmp_path, name):
    texts = [*TEXTS, *ADDED, "a café in New York"]
    assert not prepare(tmp_path, texts, real(name)).splits["train"].lost_characters
    assert awkward.read_back(tmp_path) == [[f"Say: {text}" for text in texts], texts]


@pytest.mark.slow
def test_t5_earns_the_top_reward_though_it_loses_spacing(real, tmp_path):
    texts = [*TEXTS[:5], *ADDED]
    manifest = prepare(tmp_path, texts, real(T5[0]))
    outputs = awkward.read_back(tmp_path)[1]
    assert outputs == [" ".join(text.split()) for text in texts]
    assert awkward.lowest_rewards(outputs, texts) == pytest.approx(
        dict.fromkeys(awkward.METRICS, 1)
    )
    assert (
        "inputs: extra spaces 3, line breaks 2," in list(describe(manifest.splits["train"], 9))[-1]
    )
    assert "<" not in manifest.splits["train"].lost_characters
    assert manifest.format_version == 1


def test_a_source_of_t5_is_printed_with_its_spacing_or_counted(real, tmp_path):
    texts = ["<extra_id_0> the <sep> <sep> mill", "a </s> <sep>", "the<sep> mill", "a <sep>mill ñ"]
    counts = prepare(tmp_path, texts, real(T5[0])).splits["valid"]
    task = awkward.open_task(tmp_path)
    task.load_dataset("valid")
    dataset = pickle.loads(pickle.dumps(task.dataset("valid")))  # as a spawned worker gets it
    lines = [task.source_dictionary.string(item["source"]) for item in dataset]
    assert lines[0] == "▁Say : ▁<extra_id_0> ▁the ▁<sep> ▁<sep> ▁mill"
    assert task.source_dictionary.symbols == task.target_dictionary.symbols
    assert [task.vocabulary.decode(line).removeprefix("Say: ") for line in lines] == [
        texts[0],
        "a /s> <sep>",
        "the <sep> mill",
        "a <sep> mill ",
    ]
    assert list(describe(counts, 9))[-1].endswith(
        ": a source's spacing beside added tokens 2, '<' 1, 'ñ' 1"
    )


def test_a_tokenizer_of_plain_bytes_needs_no_help_with_spaces(tmp_path):
    tokenizer, text = transformers.ByT5Tokenizer(), "é  <extra_id_0> b\n"
    tokenizer.save_pretrained(tmp_path)
    assert TokenizerVocabulary(str(tmp_path)).ids(text) == tokenizer(text).input_ids


def test_bart_spells_a_control_tokens_text_after_transformers_has_read_one(pretrained):
    vocabulary = TokenizerVocabulary(str(pretrained("bart").folder))
    assert vocabulary.tokenizer("a</s>").input_ids.count(vocabulary.eos) == 2
    assert come_back(vocabulary, "a</s>") == ("a</s>", set())


def test_a_summary_keeps_its_own_line_breaks_where_they_can_be_written(pretrained, tmp_path):
    lines = ["He left. She stayed in the U.S.", "They\xa0met."]
    story = tmp_path / "a.story"
    story.write_text("\n\n@highlight\n\n".join(["An article.", *lines]))
    flags = f"--train {story} --valid {story} --hf-tokenizer {pretrained('bart').folder}"
    assert main(f"prepare cnndm {flags} --out {tmp_path}/data".split()) == 0
    assert awkward.read_back(tmp_path / "data")[1] == ["\n".join(lines)]


def test_t5_blames_the_characters_that_it_changes(real):
    assert come_back(real(T5[0]), "ﬁne… cafe\u0301 {<sep> </s>")[1] == set("ﬁ…\u0301{<")


def test_a_folder_of_version_0_1_is_read_as_its_model_knows_it(real, tmp_path):
    prepare(tmp_path, ["its 'mixed reality' on .NET"], real(T5[0]))
    for file, changes in (
        ("manifest.json", {"keeps_spacing": False}),
        ("tokenizer/tokenizer_config.json", {"clean_up_tokenization_spaces": True}),
    ):
        (tmp_path / file).write_text(
            json.dumps(json.loads((tmp_path / file).read_text()) | changes)
        )
    assert awkward.read_back(tmp_path)[1] == ["its 'mixed reality' on .NET"]
    task = awkward.open_task(tmp_path)
    (typed,), _ = task.get_interactive_tokens_and_lengths(["one␊ <sep>  two\x0bthree"], str)
    assert typed.tolist() == task.vocabulary.tokenizer("Say: one <sep> two three").input_ids


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("t5", "ant <sep> bee .cat<extra_id_0> dog ?"),
        ("marian", "ant<sep>bee"),
        ("bart", " ant <sep> .bee\n\tcat  </s> café"),
    ],
)
def test_an_exported_tokenizer_reads_and_writes_as_in_training(tmp_path, kind, text):
    start = tiny_seq2seq.save(kind, tmp_path / "start")
    tokenizer = transformers.AutoTokenizer.from_pretrained(start, clean_up_tokenization_spaces=True)
    role = {"extra_special_tokens": ["<sep>"]} if kind == "bart" else {"sep_token": "<sep>"}
    tokenizer.add_special_tokens(role)
    tokenizer.add_tokens(["café"])
    tokenizer.save_pretrained(start)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(start)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(start)

    data, vocabulary = tmp_path / "data", TokenizerVocabulary(str(start))
    prepare(data, [text], vocabulary)
    flags = f"--task text_to_text --arch hf_seq2seq --hf-model {start} --max-update 1"
    checkpoint = toy.train(data, tmp_path, f"{flags} --disable-validation")
    assert main(["export", str(checkpoint), "--out", str(tmp_path / "out")]) == 0
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert exported.decode(vocabulary.ids(text), skip_special_tokens=True) == text
    assert exported.get_vocab() == tokenizer.get_vocab()
    assert exported("ant <sep> bee").input_ids == tokenizer("ant <sep> bee").input_ids
    assert exported(text).input_ids == vocabulary.source_ids(text)
    if kind == "bart":  # version 0.1 trained on the tokens of such texts, and not on their letters
        manifest = json.loads((data / "manifest.json").read_text()) | {"keeps_spacing": False}
        (data / "manifest.json").write_text(json.dumps(manifest))
        assert main(["export", str(checkpoint), "--out", str(tmp_path / "old")]) == 0
        exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "old")
        assert exported.mask_token_id in exported("ant <mask>").input_ids
