"""`fairseq-generate --scoring dorb_NAME`, with outputs that the test dictates."""

import pytest
import torch
from fairseq import checkpoint_utils, options
from fairseq.sequence_generator import SequenceGenerator
from fairseq_cli import generate as generate_cli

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
