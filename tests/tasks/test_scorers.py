"""`fairseq-generate --scoring dorb_NAME`, with outputs that the test dictates."""

import importlib.util
import json

import pytest
import torch
from fairseq import checkpoint_utils, options
from fairseq.sequence_generator import SequenceGenerator
from fairseq_cli import generate as generate_cli
from sacrebleu.metrics import BLEU

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared import read_examples
from dorb_fairseq.prepared.pieces import MODEL_FILE, PieceVocabulary
from tests import toy


@pytest.fixture
def generate(monkeypatch):
    """Runs `fairseq-generate` on the validation set, with `pieces(id)` as each output."""

    def run(data, flags, pieces):
        def load_model(paths, task, **kwargs):
            args = toy.parse(data, f"{toy.TRANSFORMER} --task {task.cfg._name}")
            return [task.build_model(args)], args

        def decode(self, models, sample, **kwargs):
            rows = (
                self.tgt_dict.encode_line(pieces(i), add_if_not_exist=False)
                for i in sample["id"].tolist()
            )
            return [
                [
                    {
                        "tokens": row,
                        "score": 0,
                        "alignment": None,
                        "positional_scores": torch.zeros(1),
                    }
                ]
                for row in rows
            ]

        monkeypatch.setattr(checkpoint_utils, "load_model_ensemble", load_model)
        monkeypatch.setattr(SequenceGenerator, "generate", decode)
        parser = options.get_generation_parser()
        parser.add_argument("--arch", default="wav2vec2")  # as `fairseq-generate` itself does
        command = (
            f"{data} --path none --gen-subset valid --cpu --num-workers 0 --batch-size 2 {flags}"
        )
        return generate_cli.main(options.parse_args_and_arch(parser, command.split()))

    return run


def test_our_tasks_score_against_all_references(generate, webnlg_data, tmp_path, capsys):
    examples = list(read_examples(webnlg_data, "valid"))
    assert any(len(set(example.references)) > 1 for example in examples)
    encode = PieceVocabulary.load(webnlg_data / MODEL_FILE).encode
    flags = "--task webnlg --scoring dorb_bleu --scoring-protocol webnlg2017"
    scorer = generate(webnlg_data, flags, lambda i: encode(examples[i].references[:3][-1]))
    assert scorer.score() == pytest.approx(100)

    log = capsys.readouterr().out
    assert "beam=5: bleu = 100.00 (protocol:webnlg2017|" in log
    (tmp_path / "log").write_text(log, encoding="utf-8")
    command = f"score --hyp {tmp_path}/log --data {webnlg_data} --split valid --metrics chrf"
    assert main(command.split()) == 0
    assert "100.00" in capsys.readouterr().out


def test_a_prepared_folder_gives_the_language(generate, wmt_data):
    encode = PieceVocabulary.load(wmt_data / MODEL_FILE).encode
    scorer = generate(
        wmt_data, "--task wmt --scoring dorb_bleu_1", lambda i: encode("你好，世界！")
    )
    assert scorer.score() == pytest.approx(100 / 3)  # Only the first of three outputs matches.


def prepare_rows(folder, lang, references):
    rows = [{"source": f"row {row}", "target": text} for row, text in enumerate(references)]
    (table := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = f"--train {table} --valid {table} --lang {lang} --out {folder}/data"
    assert main(f"prepare table {flags}".split()) == 0
    return folder / "data", PieceVocabulary.load(folder / "data" / MODEL_FILE).encode


def eval_bleu(data):
    """What --eval-bleu makes of the outputs that `generate` last dictated."""
    flags = f"{toy.TRANSFORMER} --task text_to_text --eval-bleu"
    model, criterion, batch = toy.build(data, flags)
    task = criterion.task
    return task._inference_with_bleu(task.sequence_generator, batch, model).score


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lang", "tokenize", "references"),
    [
        ("zho_Hans", "zh", ["一只猫在iPad上睡觉。", "他今天很忙。"]),
        ("ja", "char", ["ねこがソファで寝ています。", "今日は忙しい。"]),
        ("th", "char", ["แมวนอนอยู่บนโซฟา", "หมารออยู่ที่ประตู"]),
        ("de", "13a", ["Der Hund schläft.\nDie Katze\twacht.", "Es regnet, und wir bleiben."]),
    ],
)
def test_fairseqs_own_bleus_split_text_as_its_language_needs(
    generate, tmp_path, capsys, lang, tokenize, references
):
    if lang == "ja" and importlib.util.find_spec("MeCab"):
        tokenize = "ja-mecab"
    data, encode = prepare_rows(tmp_path, lang, references)
    outputs = [references[0], references[1][:-3]]
    peer = BLEU(tokenize=tokenize).corpus_score(outputs, [references])
    assert 50 < peer.score < 100
    for flags, line in (("", f"BLEU4 = {peer.score:.2f} ("), ("--scoring sacrebleu", str(peer))):
        scorer = generate(data, f"--task text_to_text {flags}", lambda i: encode(outputs[i]))
        assert scorer.score() == pytest.approx(peer.score)
        assert f"beam=5: {line}" in capsys.readouterr().out
    assert eval_bleu(data) == pytest.approx(peer.score)


def test_chinese_prepared_as_english_gets_no_bleu(generate, tmp_path, capsys):
    data, encode = prepare_rows(tmp_path, "en", ["一只猫在睡觉。", "他今天很忙。"])
    generate(data, "--task text_to_text", lambda i: encode("他今天很忙。"))
    assert "no BLEU: the references are in Chinese" in capsys.readouterr().out
    advised = "--task text_to_text --scoring dorb_bleu --scoring-lang zh"
    assert generate(data, advised, lambda i: encode("他今天很忙。")).score() > 0
    with pytest.raises(DorbError, match="`dorb prepare` --lang zh"):
        eval_bleu(data)


@pytest.fixture
def stock_data(tmp_path):
    train = [("a", "the do@@ g runs")]
    return toy.binarize(tmp_path, {"train": train, "valid": [("a", "the do@@ g sleeps")]})


def test_the_stock_task_never_matches_unknown_words(generate, stock_data):
    scorer = generate(
        stock_data, "--scoring dorb_rouge_1 --post-process", lambda i: "the do@@ g <unk>"
    )
    assert scorer.score() == pytest.approx(100 * 2 / 3)
    assert "lang:de" in scorer.result_string()


def test_the_stock_task_does_not_score_pieces(generate, stock_data):
    with pytest.raises(DorbError, match=r"subword pieces.*--post-process"):
        generate(stock_data, "--scoring dorb_bleu", lambda i: "the do@@ g")
