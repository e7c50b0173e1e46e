"""`dorb prepare --hf-tokenizer`, and data without references."""

import json

import pytest
import torch
import transformers

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared import read_examples
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from tests import toy


def prepare(folder, rows, flags):
    table = folder / "rows.jsonl"
    table.write_text("\n".join(map(json.dumps, rows)))
    return main(
        f"prepare table --train {table} --valid {table} --out {folder}/data {flags}".split()
    )


def test_special_tokens_in_a_text_are_spelled_out(pretrained):
    vocabulary = TokenizerVocabulary(str(pretrained("bart").folder))
    assert vocabulary.encode("</s> <mask>") == "<s> < / s > Ġ < m a s k >"


def test_losses_are_reported_and_references_stay_raw(pretrained, tmp_path, capsys):
    system = pretrained("t5")
    rows = [
        {"source": "ant bee cat dog eel fox", "target": "ant <b> {x}"},  # 8 tokens with the prefix
        {"source": "ant <", "target": "bee"},
    ]
    capsys.readouterr()
    assert (
        prepare(tmp_path, rows, f"--hf-tokenizer {system.folder} --prefix hen --max-length 6") == 0
    )
    printed = capsys.readouterr().out
    assert "train: cut 1 of its sources at --max-length 6, losing 2 tokens (15.4% of" in printed
    assert "loses these characters, in so many inputs: '<' 2, '>' 1, '{' 1, '}' 1" in printed
    assert next(read_examples(tmp_path / "data", "valid")).references == ["ant <b> {x}"]

    _, criterion, batch = toy.build(tmp_path / "data", system.flags)
    task, longest = criterion.task, batch["net_input"]["src_tokens"][0]
    assert (
        task.source_dictionary.string(longest, include_eos=True) == "▁hen ▁ant ▁bee ▁cat ▁dog </s>"
    )
    (typed,), _ = task.get_interactive_tokens_and_lengths([rows[0]["source"]], str)
    assert typed.equal(longest)
    assert prepare(tmp_path, rows, "--overwrite --vocab-size 300") == 0


def test_a_long_limit_reaches_fairseq_unless_the_model_has_fewer_positions(pretrained, tmp_path):
    rows = [{"source": "ant", "target": "bee"}]
    t5, bart = pretrained("t5"), pretrained("bart")
    assert prepare(tmp_path, rows, f"--hf-tokenizer {t5.folder} --max-length 2048") == 0
    assert toy.build(tmp_path / "data", t5.flags)[1].task.max_positions() == (2048, 2048)
    assert prepare(tmp_path, rows, f"--hf-tokenizer {bart.folder} --max-length 97 --overwrite") == 0
    with pytest.raises(DorbError, match="prepare with --max-length 96"):
        toy.build(tmp_path / "data", bart.flags)


def test_a_multilingual_tokenizer_must_name_its_languages(tmp_path):
    pieces = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>", "▁ant", "▁bee")]
    languages = {"src_lang": "en_XX", "tgt_lang": "de_DE"}
    transformers.MBart50Tokenizer(pieces).save_pretrained(tmp_path / "unsaid")
    transformers.MBart50Tokenizer(pieces, **languages).save_pretrained(tmp_path / "said")
    with pytest.raises(DorbError, match="is multilingual"):
        TokenizerVocabulary(str(tmp_path / "unsaid"))
    vocabulary = TokenizerVocabulary(str(tmp_path / "said"))
    assert vocabulary.encode("ant") == "en_XX ▁ant"
    assert [vocabulary.symbols[index] for index in vocabulary.ids("bee")] == [
        "de_DE",
        "▁bee",
        "</s>",
    ]


def test_flags_that_do_not_fit_are_refused(pretrained, tmp_path, capsys):
    tokenizer = f"--hf-tokenizer {pretrained('t5').folder}"
    for flags, message in (
        ("--prefix hen", "needs --hf-tokenizer"),
        (f"{tokenizer} --vocabulary words", "gives pieces"),
        (f"{tokenizer} --prefix hen --max-length 2", "leaves no room"),
        (f"--hf-tokenizer {tmp_path}/absent", "there is no model folder"),
    ):
        assert prepare(tmp_path, [{"source": "a", "target": "b"}], flags) == 1
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_sources_alone_train_on_a_reward_that_reads_a_column(pretrained, tmp_path):
    system = pretrained("t5")
    rows = [
        {"source": f"{word} {other}", "wish": "fox"}
        for word in toy.WORDS
        for other in ("ant", "bee")
    ]
    assert prepare(tmp_path, rows, f"--hf-tokenizer {system.folder}") == 0
    (tmp_path / "wish.py").write_text(
        "def wish(outputs, examples):\n"
        "    return [o.count(e.extras['wish']) / 4 for o, e in zip(outputs, examples)]\n"
    )
    data, flags = tmp_path / "data", f"{system.flags} --max-output-length 4 --dropout 0"
    wish = f"--rewards {tmp_path}/wish.py:wish"
    for more, message in (
        ("--criterion cross_entropy", "has no references for this --criterion"),
        ("--criterion scst", "reward bleu needs references"),
    ):
        with pytest.raises(DorbError, match=message):
            toy.build(data, f"{flags} {more}")

    with pytest.raises(DorbError, match="no references, which --mle-weight"):
        toy.train(data, tmp_path / "asked", f"{flags} --criterion dorb {wish} --mle-weight 0.1")
    for name, flag, off in (("dorb", "mle_weight", 0), ("apdc", "prior", "none")):
        brief = f"{flags} --criterion {name} {wish} --max-update 1 --disable-validation"
        assert torch.load(toy.train(data, tmp_path / name, brief))["cfg"]["criterion"][flag] == off

    assert toy.build(data, f"{flags} --criterion scst {wish}")[2]["examples"][0].references == []

    learning = "--advantage leave_one_out --samples 16 --lr 2e-2 --batch-size 16 --kl-weight 0.001"
    rarely = "--max-update 20 --validate-interval 99 --save-interval 99"
    toy.train(data, tmp_path / "run", f"{flags} --criterion scst {wish} {learning} {rarely}")
    assert toy.run_log(tmp_path / "run")[-1]["scores"]["wish"] > 0.9
