from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fairseq import tasks
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.cli import build_parser
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.changes import group_scores
from dorb_fairseq.evaluation.metrics import Metrics
from dorb_fairseq.example import Example
from dorb_fairseq.tuning import machine, settings, trials
from dorb_fairseq.tuning.budget import Costs, Work, make_plan
from dorb_fairseq.tuning.evidence import Aims, Kept, is_improved
from dorb_fairseq.tuning.start import guess_rate
from dorb_fairseq.tuning.stored_flags import flags_for, flat
from dorb_fairseq.verdict import Candidate, Level, Verdict
from tests import configs, toy

VALUES = st.text().filter(lambda x: x.lower() not in ("true", "false", "null", "~"))
FLAGS = st.dictionaries(st.sampled_from(["lr", "lang", "prefix"]), st.lists(VALUES, max_size=1))


@given(FLAGS)
def test_flags_come_back_whole_from_words_and_from_yaml(tmp_path_factory, flags):
    assert settings.from_words(settings.to_words(flags)) == flags
    path = tmp_path_factory.getbasetemp() / "flags.yaml"
    path.write_bytes(settings.to_yaml(flags).encode())
    assert settings.read_yaml(path) == flags


def test_a_yaml_file_as_people_write_it_gives_way_to_flags(in_tmp_path):
    lines = ["Model: t5", "train: [a.csv, b.csv]", "rewards: [bleu, chrf]", "lang: no", "out: run"]
    lines += ["lr: 1e-4", "max-update: 5", "control: True", "cpu: false"]
    Path("job.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    args = build_parser().parse_args(["tune", "job.yaml", "--max-update", "7", "--fp16"])
    assert (args.model, args.rewards, args.lang, args.control) == ("t5", "bleu,chrf", "no", True)
    assert args.train == [Path("a.csv").resolve(), Path("b.csv").resolve()]
    assert args.training == {"lr": ["1e-4"], "max_update": ["7"], "fp16": []}


@pytest.mark.parametrize("text", ["prefix: summarize:", "just words", "rewards: {a: b}"])
def test_a_bad_yaml_file_is_refused(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(DorbError, match=r"job\.yaml|rewards must be"):
        settings.read_yaml(tmp_path / "job.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        f"{toy.TRANSFORMER} --share-all-embeddings --activation-fn gelu --no-scale-embedding",
        "--arch transformer_iwslt_de_en --encoder-embed-dim 16 --decoder-embed-dim 512 "
        "--decoder-layers 1 --encoder-layers 1 --decoder-learned-pos",
        toy.BART,
        toy.LSTM,
        "--arch fconv --encoder-layers [(8,3)]*2 --decoder-layers [(8,3)] --decoder-embed-dim 8",
    ],
)
def test_a_checkpoints_flags_build_the_same_model_again(copy_data, flags):
    def build(flags):
        cfg = configs.convert(toy.parse(copy_data, flags))
        torch.manual_seed(0)
        return cfg, tasks.setup_task(cfg.task).build_model(cfg.model)

    cfg, model = build(flags)
    _, again = build(" ".join(settings.to_words(flags_for("arch", flat(cfg.model), Path()))))
    assert str(again) == str(model)
    torch.testing.assert_close(list(again.parameters()), list(model.parameters()))
    assert getattr(again.encoder, "embed_scale", 0) == getattr(model.encoder, "embed_scale", 0)


def test_the_first_rate_follows_the_weights_size_over_their_inputs():
    weights = {"a": torch.full((3, 100), 0.1), "embed": torch.full((3, 2), 9.0), "b": torch.ones(3)}
    assert guess_rate(weights) == 3e-4


@pytest.mark.parametrize(("inputs", "rate"), [(4, 1e-4), (16, 2e-4), (64, 4e-4), (256, 4e-4)])
def test_the_rate_falls_with_the_root_of_a_small_batch(inputs, rate):
    assert trials.rate_for_batch(4e-4, inputs) == rate


WORK = Work(
    valid_inputs=5000,
    test_inputs=1000,
    test_decodings=2,
    has_floors=False,
    has_control=False,
    loading=5,
)


@given(st.floats(1e-3, 1), st.floats(1e-3, 1), st.booleans())
def test_the_minutes_that_a_refusal_names_are_enough(training, judging, has_control):
    costs, work = Costs(5, training, judging, 1), replace(WORK, has_control=has_control)
    with pytest.raises(DorbError, match=r"--minutes 0\.5 is too short") as refusal:
        make_plan(30, 20, costs, work, (8, 64))
    minutes = int(str(refusal.value).split("give it ")[1].split()[0])
    plan = make_plan(60 * minutes, 20, costs, work, (8, 64))
    left = 60 * minutes - 20 - 2 * 1000 * judging - plan.closing - plan.trial - plan.ending
    assert left >= 30 * plan.batch_size * training


def test_a_plan_for_twenty_minutes_by_hand():
    plan = make_plan(1200, 20, Costs(5, 0.02, 0.03, 1), WORK, (8, 64))
    # A judging may take 24 s. Two tests take 35 each, a run 24 + 54, and the close 14.
    assert (plan.judged, plan.ending, plan.closing) == (800, 54, 14)
    assert plan.trial == pytest.approx(0.06 * 1018 + 12)
    assert (plan.batch_size, plan.has_rate_trials) == (64, True)


def trial(change):
    """Its standard error is 1."""
    candidates = [Candidate(0, {"goal": 10}, 1), Candidate(9, {"goal": 10 + change}, 1)]
    interval = {"goal": (change - 2, change + 2)}
    return Verdict(candidates, 9 * (change > 0), None, "", "", 1, 1, interval, "", True)


@pytest.mark.parametrize(
    ("changes", "sign", "chosen"),
    [
        ({1: 1, 3: 1.5}, 1, 1),  # no clear lead
        ({1: 1, 3: 3, 9: 2}, 1, 3),
        ({1: 1, 3: 3, 9: 5}, 1, 9),
        ({1: 1, 3: None}, 1, 1),  # diverged
        ({1: -3, 0.33: -0.5}, 1, 0.33),
        ({1: None, 0.33: -9, 0.11: -5}, 1, 0.037),
        ({1: -1, 3: -3, 9: 0}, -1, 3),  # lower is better
    ],
)
def test_the_search_for_a_rate(changes, sign, chosen):
    left = dict(changes)

    def try_rate(rate):
        return None if (change := left.pop(rate)) is None else trial(change)

    assert (trials.find_rate(1, {"goal": sign}, try_rate), left) == (chosen, {})


def test_cross_entropy_runs_only_for_a_gain_beyond_chance():
    found = [trials.has_clear_gain(x, {"goal": 1}) for x in (trial(3), trial(1), trial(-3), None)]
    assert found == [True, False, False, False]


def judge(rewards, keep, right_words):
    """Of 8, before and after. One more in every other output gives the intervals a width."""
    examples = [Example("", [" ".join(toy.WORDS)])] * 40
    outputs = {
        name: [" ".join(toy.WORDS[: count + row % 2]) for row in range(40)]
        for name, count in zip(("start", "tuned"), right_words, strict=True)
    }
    aims = Aims(rewards, keep, "en")
    return {
        name: aims.score(x, list(outputs)) for name, x in aims.measure(outputs, examples).items()
    }


@pytest.mark.parametrize(
    ("rewards", "keep", "right_words", "expected"),
    [
        ("ter", None, (2, 6), True),
        ("ter", None, (6, 2), False),
        ("rouge_1", None, (4, 4), False),
        ("rouge_1,length:max=3", None, (2, 6), False),  # one goal is bought with another
        ("length:max=3", "ter:floor=start+49", (6, 2), False),  # TER rises by 50
        ("length:max=3", "ter:floor=start+51", (6, 2), True),
        ("length:max=3", "ter:floor=68.5", (6, 2), True),  # 68.75 is within chance of it
        ("length:max=3", "ter:floor=60", (6, 2), False),
        ("rouge_1:name=mine", "mine", (2, 6), True),
    ],
)
def test_improved_needs_a_clear_gain_and_no_clear_loss(rewards, keep, right_words, expected):
    assert is_improved(judge(rewards, keep, right_words)) == expected


def test_columns_are_grouped_by_value_or_by_quartile():
    columns = [{"id": f"r{x}", "size": str(x), "odd": x % 2 or None, "same": 1} for x in range(16)]
    examples = [Example("", ["a"], extras) for extras in columns]
    after = ["a" if x >= 12 else "b" for x in range(16)]
    measured = Metrics("rouge_1", None, "en").measure([["b"] * 16, after], examples)
    found = {
        column: {x.value: np.round(x.scores["rouge_1"]).tolist() for x in groups}
        for column, groups in group_scores(examples, measured).items()
    }
    assert found == {
        "size": {"0 to 3": [0, 0], "4 to 7": [0, 0], "8 to 11": [0, 0], "12 to 15": [0, 100]},
        "odd": {"1": [0, 25], "(blank)": [0, 25]},
    }


@pytest.mark.parametrize(("limit", "fits"), [("max\n", True), ("1000000\n", False)])
def test_a_container_too_small_for_a_model_calls_for_lora(tmp_path, monkeypatch, limit, fits):
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(machine, "_CONTAINER_LIMIT", tmp_path / "memory.max")
    assert machine.Machine.find({"cpu": []}).fits_whole(100_000) == fits


@pytest.mark.parametrize("sign", [1, -1])  # for a floor, and for a ceiling
@pytest.mark.parametrize(
    ("amount", "taught", "expected"), [(-1, 36, 35), (-1, 29.5, 29), (2, 36, 36), (2, 31, 32)]
)
def test_a_floor_after_cross_entropy_from_a_start_of_30(sign, amount, taught, expected):
    level = Level(0, is_ceiling=sign < 0)
    assert Kept("x", sign * amount, True).after(sign * 30, sign * taught, level) == sign * expected
    assert Kept("x", 7, False).after(30, taught, level) == 7


@pytest.mark.parametrize(
    ("major", "given", "expected"),
    [(8, {}, {"amp": []}), (6, {}, {}), (8, {"bf16": []}, {}), (8, {"cpu": []}, {})],
)
def test_gpus_with_tensor_cores_get_mixed_precision(monkeypatch, major, given, expected):
    gpu = SimpleNamespace(major=major, minor=0, total_memory=2**34)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    found = machine.Machine.find(given)
    assert (found.flags, found.gpus) == (expected, 0 if "cpu" in given else 2)
