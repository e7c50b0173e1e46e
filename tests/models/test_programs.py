"""fairseq's own programs, on names that no model has seen and no dictionary holds."""

import io
import re
from contextlib import redirect_stdout

import pytest
from fairseq import options
from fairseq_cli import generate, interactive

from dorb_fairseq.prepared import read_examples
from tests import toy

pytestmark = pytest.mark.slow

TYPED = {
    "webnlg": {
        "Zoë | homeTown | 1,204.5": "1,204.5 is home to (Zoë).",
        "Xu | then homeTown | Yar": "Yar is home to (Xu).",
        "Ünal | homeTown | Wick": "Wick is home to (Ünal).",
    },
    "squad": {
        "Xuberry then saw <answer>Yardley</answer>.": "What did Xuberry see?",
        "<answer>Zoeller</answer> saw Wickham.": "Who saw Wickham?",
    },
    "cnndm": {"So Zoë left for Yar at last.": "Zoë left. <n> To Yar."},
}


def lines_of(program, parser, flags):
    """The program's log, and its lines of each kind in order of input."""
    parser.add_argument("--arch", default="wav2vec2")  # as `fairseq-generate` itself does
    with redirect_stdout(io.StringIO()) as output:
        program.main(options.parse_args_and_arch(parser, flags.split()))
    rows = sorted(re.findall(r"^([STD])-(\d+)\t(?:.*\t)?(.*)$", output.getvalue(), re.MULTILINE))
    return output.getvalue(), {k: [text for kind, _, text in rows if kind == k] for k in "STD"}


@pytest.mark.parametrize("name", TYPED)
def test_a_model_learns_to_copy_goes_on_with_rl_and_writes_for_new_input(system, name, tmp_path):
    built = system(name)
    flags = f"{built.flags} --batch-size 16 --save-interval 999 --validate-interval 999"
    decay = "--lr 3e-2 --lr-scheduler polynomial_decay --total-num-update 100 --max-update 100"
    mle = toy.train(built.data, tmp_path / "mle", f"{flags} {decay} --clip-norm 1 --eval-bleu")
    rl = f"--criterion apdc --rewards rouge_lsum --finetune-from-model {mle} --bandit-round 1"
    last = toy.train(built.data, tmp_path / "rl", f"{flags} {rl} --lr 1e-5 --max-update 1")
    assert toy.run_log(tmp_path / "rl")[0]["scores"] == {"rouge_lsum": 1.0}

    trained = f"{built.data} --task {built.task} --path {last} --cpu --beam 3 --batch-size 3"
    scoring = "--gen-subset valid --num-workers 0 --scoring dorb_chrf"
    log, lines = lines_of(generate, options.get_generation_parser(), f"{trained} {scoring}")
    examples = list(read_examples(built.data, "valid"))
    assert lines["S"] == [example.source for example in examples]
    assert lines["D"] == lines["T"] == [e.references[0].replace("\n", " <n> ") for e in examples]
    assert "chrf = 100.00" in log

    (tmp_path / "typed").write_text("\n".join(TYPED[name]), encoding="utf-8")
    typing = f"{trained} --input {tmp_path}/typed --buffer-size 3"
    _, lines = lines_of(interactive, options.get_interactive_generation_parser(), typing)
    assert lines["D"] == list(TYPED[name].values())


def test_two_processes_with_data_workers_train_a_preset_under_pytorch_ddp(system, tmp_path):
    built = system("cnndm")
    flags = (
        f"{built.flags} --criterion apdc --rollout-stride 5 --mle-weight 0.5 --max-output-length 9 "
        "--ddp-backend pytorch_ddp --num-workers 1 "
        f"--max-update 2 --bandit-round 1 --save-dir {tmp_path}"
    )
    toy.train_in_two_processes(built.data, flags)
    assert [line["update"] for line in toy.run_log(tmp_path)] == [1, 2]
