"""Each row is read, rewarded and validated in its own language, under fairseq's real tasks."""

import json

import pytest
import torch
from fairseq import options
from fairseq_cli import preprocess
from sacrebleu.metrics import BLEU

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import load_reward
from dorb_fairseq.training import validation
from tests import toy

# Moses' tokens, and the text that they stand for.
TARGETS = {
    "fr": {
        "l&apos; ami dort ici ?": "l'ami dort ici ?",
        "c&apos; est un vieux chat": "c'est un vieux chat",
    },
    "de": {"schläft der alte Hund ?": "schläft der alte Hund?", "es ist kalt": "es ist kalt"},
    "zh": {"一只 猫 在 睡觉": "一只猫在睡觉", "他 今天 很 忙": "他今天很忙"},
}
TARGETS["cn"] = TARGETS["zh"]
LANGUAGE_OF = {text: lang for lang in ("fr", "de", "zh") for text in TARGETS[lang].values()}
TASK = f"{toy.TRANSFORMER} --task translation_multi_simple_epoch --criterion scst"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multilingual")
    words = {word for texts in TARGETS.values() for text in texts for word in text.split()}
    (folder / "dict").write_text(
        "".join(f"{x} 1\n" for x in sorted({"a", "&apos;", "&quot;", *words})), "utf-8"
    )
    (folder / "text.en").write_text("a\na a\n")
    for lang, texts in TARGETS.items():
        (folder / f"text.{lang}").write_text("\n".join(texts) + "\n", "utf-8")
        flags = f"-s en -t {lang} --trainpref {folder}/text --validpref {folder}/text "
        flags += f"--srcdict {folder}/dict --tgtdict {folder}/dict --destdir {folder}/bin"
        preprocess.main(options.get_preprocessing_parser().parse_args(flags.split()))
    return folder / "bin"


@pytest.mark.slow
@pytest.mark.parametrize(
    "tags",
    [
        "",
        "--decoder-langtok --encoder-langtok src",
        "--decoder-langtok --lang-tok-replacing-bos-eos",
        "--encoder-langtok tgt --virtual-epoch-size 6 --virtual-data-size 6",
    ],
)
def test_each_row_is_read_and_rewarded_in_its_language(data, tags):
    flags = f"{TASK} --lang-pairs en-de,en-zh,en-fr {tags} --rewards bleu,cider"
    _, criterion, valid = toy.build(data, flags)
    criterion.task.load_dataset("train")
    train, reader = criterion.task.dataset("train"), criterion.codec
    for batch in (valid, train.collater([train[index] for index in range(len(train))])):
        examples = reader.examples(batch)
        assert {e.references[0]: e.lang for e in examples} == LANGUAGE_OF
        references = [example.references[0] for example in examples]
        assert reader.texts(batch["target"], examples) == references

        outputs = [text[:-1] for text in references]
        expected = [
            BLEU(trg_lang=LANGUAGE_OF[y], effective_order=True).sentence_score(x, [y]).score / 100
            for x, y in zip(outputs, references, strict=True)
        ]
        assert criterion.rewards.by_name["bleu"](outputs, examples) == pytest.approx(expected)

    chinese = next(example for example in examples if example.lang == "zh")
    alone = load_reward("cider", "zh")
    alone.fit([text] for text in TARGETS["zh"].values())
    assert criterion.rewards.by_name["cider"](["猫在忙"], [chinese]) == alone(["猫在忙"], [chinese])


def test_a_run_validates_and_judges_each_row_in_its_language(data, tmp_path, monkeypatch):
    def nearly_perfect(model, sampler, rewards, batch, examples, beam):
        outputs = [example.references[0][:-1] for example in examples]
        sizes = torch.ones(len(outputs), 2).numpy()
        return outputs, [
            sizes,
            *(reward.statistics(outputs, examples) for reward in rewards),
        ]

    monkeypatch.setattr(validation, "decode_and_score", nearly_perfect)
    flags = f"{TASK} --lang-pairs en-de,en-cn --decoder-langtok --max-update 1 --bandit-round 1"
    with pytest.raises(DorbError, match=r"in Chinese.*pass --reward-lang cn=zh"):
        toy.train(data, tmp_path / "refused", flags)
    toy.train(data, tmp_path / "run", f"{flags} --reward-lang cn=zh")

    rows = [(BLEU(trg_lang=x).tokenizer, y) for x in ("de", "zh") for y in TARGETS[x].values()]
    outputs, references = ([split(text[:end]) for split, text in rows] for end in (-1, None))
    expected = BLEU(tokenize="none").corpus_score(outputs, [references]).score
    assert toy.run_log(tmp_path / "run")[0]["scores"]["bleu"] == pytest.approx(expected / 100)
    assert toy.verdict(tmp_path / "run")["candidates"][-1]["scores"]["bleu"] == pytest.approx(
        expected
    )


def test_one_reward_lang_holds_for_every_row(data):
    _, criterion, batch = toy.build(data, f"{TASK} --lang-pairs en-cn,en-zh --reward-lang yue")
    assert {e.lang or criterion.codec.lang for e in criterion.codec.examples(batch)} == {"yue"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--reward-lang de,zh", "one language, or NAME=CODE pairs"),
        ("--rewards qbleu --reward-lang de=en", "English only, not of zh"),
        (
            "--task multilingual_translation --arch multilingual_transformer",
            "use --task translation_multi_simple_epoch",
        ),
    ],
)
def test_refusals(data, flags, message):
    with pytest.raises(DorbError, match=message):
        toy.build(data, f"{TASK} --lang-pairs en-de,en-zh {flags}")


def test_a_tables_column_gives_each_rows_language(tmp_path):
    rows = [
        {"source": f"{lang} {number}", "target": text, "target_lang": lang}
        for number, (text, lang) in enumerate(LANGUAGE_OF.items())
    ]
    (table := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    preparing = f"--train {table} --valid {table} --out {tmp_path}/data --vocabulary words"
    assert main(f"prepare table {preparing}".split()) == 0
    flags = f"--task text_to_text {toy.TRANSFORMER} --criterion scst --rewards bleu_1,cider"
    _, criterion, batch = toy.build(tmp_path / "data", flags)
    (example,) = [e for e in criterion.codec.examples(batch) if e.references == ["他今天很忙"]]
    assert criterion.rewards.by_name["bleu_1"](["她今天很忙"], [example]) == pytest.approx([4 / 5])
    assert criterion.rewards.by_name["cider"](["他今天很忙"], [example]) == pytest.approx([10])


@pytest.mark.parametrize(("name", "advice"), [("cn", "cn=zh"), ("", "en=zh")])
def test_a_language_that_only_training_has_is_checked_at_the_start(tmp_path, name, advice):
    rows = [
        {"source": f"input {number}", "target": text, "target_lang": name if lang == "zh" else lang}
        for number, (text, lang) in enumerate(LANGUAGE_OF.items())
    ]
    for split, own in (("train", rows), ("valid", rows[:4])):
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, own)))
    preparing = f"--train {tmp_path}/train.jsonl --valid {tmp_path}/valid.jsonl --vocabulary words"
    assert main(f"prepare table {preparing} --out {tmp_path}/data".split()) == 0
    flags = f"--task text_to_text {toy.TRANSFORMER} --criterion scst --max-update 1"
    with pytest.raises(DorbError, match=f"in Chinese.*pass --reward-lang {advice}$"):
        toy.train(tmp_path / "data", tmp_path / "run", flags)

    _, criterion, _ = toy.build(tmp_path / "data", f"{flags} --reward-lang {advice}")
    examples = criterion.codec.in_other_languages("train", [])
    assert {e.references[0]: e.lang or criterion.codec.lang for e in examples} == LANGUAGE_OF
