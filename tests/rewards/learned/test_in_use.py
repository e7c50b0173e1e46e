"""Learned rewards in fairseq-train, `dorb score`, `dorb compare` and fairseq's scorers."""

import json
from pathlib import Path

import pytest
import torch
from fairseq import options, scoring

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.metrics import Metrics
from dorb_fairseq.rewards import Example, load_reward
from tests import toy


@pytest.mark.slow
def test_training_keeps_the_reward_model_out_and_resumes_exactly(
    copy_data, fine_tune, nli, tmp_path
):
    rewards = f"entailment:model={nli},bertscore:model={nli}"
    flags = f"{fine_tune} --criterion dorb --rewards {rewards} --bandit-round 2 --max-update"
    whole = toy.train(copy_data, tmp_path / "whole", f"{flags} 4")
    toy.train(copy_data, tmp_path / "parts", f"{flags} 2")
    toy.assert_same_weights(whole, toy.train(copy_data, tmp_path / "parts", f"{flags} 4"))
    assert toy.run_log(tmp_path / "parts") == toy.run_log(tmp_path / "whole")
    assert min(toy.run_log(tmp_path / "whole")[-1]["scores"].values()) > 0

    tuned, start = torch.load(whole), torch.load(fine_tune.split("-from-model ")[1].split()[0])
    assert tuned["model"].keys() == start["model"].keys()
    assert not tuned["criterion"]
    parameters = [s["last_optimizer_state"]["param_groups"][0]["params"] for s in (tuned, start)]
    assert parameters[0] == parameters[1]
    assert not torch.equal(*(s["model"]["decoder.layers.0.fc1.weight"] for s in (tuned, start)))


@pytest.mark.slow
def test_the_agreement_of_learned_rewards_is_measured(copy_data, fine_tune, nli, tmp_path):
    flags = f"--criterion dorb --rewards chrf,bertscore:model={nli} --bandit-feedback agreement"
    toy.train(copy_data, tmp_path, f"{fine_tune} {flags} --bandit-round 1 --max-update 1")
    (line,) = toy.run_log(tmp_path)
    assert line["agreement"]["bertscore"]["bertscore"] == pytest.approx(1)
    assert 0 < line["agreement"]["chrf"]["bertscore"] < 1


def test_training_does_not_start_without_what_a_reward_needs(
    copy_data, fine_tune, reader, tmp_path
):
    flags = f"{fine_tune} --criterion scst --max-update 1 --rewards"
    with pytest.raises(DorbError, match="there is no model folder"):
        toy.build(copy_data, f"{flags} qap:model={tmp_path}/absent")
    with pytest.raises(DorbError, match=r"reward qap: example 0 has no context.*prepare squad"):
        toy.train(copy_data, tmp_path, f"{flags} qap:model={reader}")
    assert not list(tmp_path.glob("*.pt"))


@pytest.fixture
def dorb(tmp_path, monkeypatch, capsys):
    """Runs `dorb` on one output, `hyp`, and the ever shorter references `1` to `4`."""
    monkeypatch.chdir(tmp_path)
    Path("hyp").write_text("The cat is a Dog.\n")
    for number in range(1, 5):
        Path(str(number)).write_text("bee " * (5 - number))

    def run(command):
        status = main(command.split())
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


def test_webnlg_reports_uncapped_entailment_on_three_references(dorb, nli):
    example = Example("", ["bee " * 4, "bee " * 3, "bee " * 2])
    (expected,) = load_reward(f"entailment:model={nli}:cap=false")(["The cat is a Dog."], [example])
    common = "--ref 1 2 3 4 --protocol webnlg2017"

    table = dorb(f"score --hyp hyp {common} --json --metrics ter --learned entailment:model={nli}")
    assert list(table) == ["ter", "entailment"]
    assert table["entailment"]["score"] == pytest.approx(100 * expected)
    signature = table["entailment"]["signature"]
    assert signature.startswith(f"protocol:webnlg2017|inputs:1|nrefs:3|lang:en|model:{nli}|")
    assert "|cap:no|" in signature

    systems = "--baseline A=hyp --system B=4 --format json"
    compared = dorb(f"compare {systems} {common} --metrics entailment:model={nli}")
    assert compared["metrics"]["entailment"]["systems"]["A"]["mean"] == pytest.approx(
        100 * expected
    )


def test_squad_reports_qpp_and_qap_on_the_text_as_it_is(qqp, reader, monkeypatch):
    monkeypatch.setenv("PATH", "")  # without METEOR, which is slow to start
    extras = {"context": "the cat is a dog", "answer": "cat", "answer_start": 4}
    outputs, specs = ['Who is "a" cat?'], [f"qpp:model={qqp}", f"qap:model={reader}"]
    metrics = Metrics(None, "squad", "en", learned=",".join(reversed(specs)))
    table = metrics.measure([outputs], [Example("", ["Who?", *outputs], extras)])
    assert list(table) == ["bleu_4", "rouge_l", "qbleu", "qpp", "qap"]
    for reward in map(load_reward, specs):
        (expected,) = reward(outputs, [Example("", ["Who?"], extras)])
        assert table[reward.name].scores() == pytest.approx([100 * expected])


def test_a_protocol_loads_no_model_unasked(monkeypatch, caplog):
    monkeypatch.setattr("dorb_fairseq.rewards.learned.base.shared_model", lambda *a: 1 / 0)
    Metrics(None, "webnlg2017", "en")
    assert "leaving out entailment: add --learned" in caplog.text
    with pytest.raises(ZeroDivisionError):
        Metrics(None, "webnlg2017", "en", learned="")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metrics qap:model={reader}", "Files of references and other tasks hold no paragraph"),
        ("--metrics faithfulness:model={nli}", "files of references hold none: score with --data"),
        ("--protocol coco --learned", "--learned needs --protocol squad or webnlg2017"),
        ("--protocol squad --learned bertscore", "--learned takes options for qpp and qap"),
    ],
)
def test_score_says_what_is_lacking(dorb, nli, reader, flags, message):
    assert message in dorb(f"score --hyp hyp --ref 1 {flags.format(nli=nli, reader=reader)}")


def scorer(data, name, model):
    flags = f"{data} --scoring dorb_{name} --scoring-options model={model}"
    args = options.parse_args_and_arch(options.get_generation_parser(), flags.split())
    return scoring.build_scorer(args, None)


def test_a_scorer_takes_options_and_stops_at_its_first_output(copy_data, nli, reader):
    entailment = scorer(copy_data, "entailment", nli)
    entailment.add_string("the cat", "a dog")
    (expected,) = load_reward(f"entailment:model={nli}")(["a dog"], [Example("", ["the cat"])])
    assert entailment.score() == pytest.approx(100 * expected)
    with pytest.raises(DorbError, match="has no context"):
        scorer(copy_data, "qap", reader).add_string("the cat", "a dog")
