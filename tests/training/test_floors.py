"""The parts of --keep, without a trainer. tests/launch/test_keep.py has whole runs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import load_reward
from dorb_fairseq.training.collect import summarise
from dorb_fairseq.training.floors import Floor, Multipliers
from dorb_fairseq.training.measured import Measured
from dorb_fairseq.training.rooms import Rooms
from dorb_fairseq.training.scales import Scales
from dorb_fairseq.training.selection import Selection
from dorb_fairseq.verdict import Candidate, Level, ModelId, Stuck, Verdict
from tests import toy

GOAL, TEXT = (load_reward(f"{toy.REWARDS}:cats:name={name}") for name in ("goal", "text"))
SCORES = np.tile([0.5, 0.7], 50)  # a mean of 0.6 and a spread of 0.1


def measured(goal=0.0, text=0.0):
    """Each reward's scores are moved by this much."""
    rows = {"goal": SCORES + goal, "text": SCORES + text}
    return Measured({k: np.column_stack([x, np.ones(len(x))]) for k, x in rows.items()}, 1.0)


def build(data, flags):
    return toy.build(data, f"{toy.TRANSFORMER} --criterion dorb {flags}")


@pytest.mark.parametrize(
    ("keep", "levels"),
    [
        ("chrf", {"chrf": Level(50)}),
        ("BLEU:floor=Start-1.5,ter:floor=start+2", {"bleu": Level(28.5), "ter": Level(62, True)}),
        ("bleu:floor=25:lowercase=true:name=lower", {"lower": Level(25)}),
    ],
)
def test_floors_are_read_on_the_printed_scale(copy_data, keep, levels):
    _, criterion, _ = build(copy_data, f"--keep {keep}")
    start = {"bleu": 30, "chrf": 50, "ter": 60}
    assert {x.reward.name: x.level(start) for x in criterion.rewards.floors} == levels


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ("bleu:floor=high", "must be start, start-1.5 or a number"),
        ("bleu:floor=start-", "must be start"),
        ("bleu:floor=nan", "must be start"),
        ("bleu:floor=", "must be start"),
        ("bleu,bleu:floor=3", "two floors"),
        ("bleu:lowercase=true", "has the name of another reward"),
        (",", "names no reward"),
    ],
)
def test_a_bad_floor_is_refused(copy_data, keep, message):
    with pytest.raises(DorbError, match=message):
        build(copy_data, f"--keep {keep}")


def test_a_multiplier_grows_while_its_floor_is_broken_and_fades_while_there_is_room():
    multipliers = Multipliers([Floor.parse(TEXT, "start")])
    assert multipliers.mix({"goal": 6, "text": 4}) == {"goal": 3, "text": 7}
    seen = []
    for room in (-0.03, 0, -1, 0.01, 1, 1, -1, -1, -1, -1):
        multipliers.step({"text": room})
        seen.append(multipliers.values["text"])
    assert seen == pytest.approx([1.3, 1.3, 1.8, 1.7, 1.53, 1.377, 1.877, 2.377, 2.877, 3])


def rooms_of(floor, start, now):
    """In three rounds, with the even and the odd inputs as parts."""
    is_even = np.arange(len(start.statistics[floor.reward.name])) % 2 == 0
    parts = [
        (rows, SimpleNamespace(measure=lambda _, rows=rows: now.of_rows(rows)))
        for rows in (is_even, ~is_even)
    ]
    rooms = Rooms([floor], SimpleNamespace(parts=lambda _: parts), start, 1)
    found = (rooms.in_round(number)[0].get(floor.reward.name) for number in range(3))
    return [room and room.spreads for room in found]


def test_each_part_in_turn_is_compared_with_its_own_start():
    now = measured(text=np.tile([-0.05, 0.01], 50))
    rooms = rooms_of(Floor.parse(TEXT, "0.58"), measured(), now)
    assert rooms == pytest.approx([-0.3, 0.3, -0.3])


def test_a_ceiling_loses_room_as_the_score_rises():
    start, now = (Measured({"ter": np.array([[1.0, 10, 1], [x, 10, 1]])}, 1) for x in (3, 4))
    rooms = rooms_of(Floor.parse(load_reward("ter"), "start+5"), start, now)
    assert rooms == pytest.approx([0.5, -0.5, 0.5])


def test_a_part_that_a_floor_does_not_apply_to_says_nothing_of_it():
    rows = Measured({"text": np.array([[0.0, 0], [0.5, 1], [0, 0], [0.7, 1]])}, 1)
    assert rooms_of(Floor.parse(TEXT, "0.5"), rows, rows) == [None, pytest.approx(1), None]


@pytest.mark.parametrize(
    ("floor", "models", "kept"),
    [
        ("start", [(0.3, -0.01), (0.1, 0), (0.05, 0.2)], 2),
        ("start-0.02", [(0.3, -0.01), (0.4, -0.03)], 1),
        ("start", [(0.3, -0.01)], 0),
        ("0.65", [(0.3, 0.04)], 0),
        ("0.65", [(0.3, 0.04), (-0.01, 0.06), (-0.015, 0.1)], 2),
    ],
)
def test_the_best_model_is_the_best_that_keeps_every_floor(floor, models, kept):
    rewards = {"goal": GOAL, "text": TEXT}
    selection = Selection(
        SimpleNamespace(by_name=rewards, floors=[Floor.parse(TEXT, floor)]), {"goal": 1}
    )
    for update, model in enumerate([(0, 0), *models]):
        selection.add(ModelId(update), measured(*model), selection.gain(measured(*model)))
    assert selection.kept.update == kept


@pytest.mark.parametrize(
    ("level", "interval", "finding"),
    [
        (Level(29), (-0.9, -0.1), "keeps its floor of 29.00, with 0.50 to spare (95% interval"),
        (Level(29), (-1.5, 0.5), "room: -0.50 to +1.50). 90 inputs are too few to be sure."),
        (Level(30), (-0.9, -0.1), "breaks its floor of 30.00 by 0.50 (95% interval"),
        (Level(30, True), (-0.9, -0.1), "ceiling of 30.00, with 0.50 to spare"),
        (Level(30, True), (-0.9, -0.1), "room: +0.10 to +0.90)."),
    ],
)
def test_the_verdict_says_how_sure_each_floor_is(level, interval, finding):
    models = [Candidate(0, {"x": 30}, 1), Candidate(9, {"x": 29.5}, 1)]
    known = None, "rewards", "valid", 90, 5, {"x": interval}, "", True
    (said,) = Verdict(models, 9, *known, floors={"x": level}).floor_findings
    assert finding in said
    assert ("too few" in said) == ("too few" in finding)


@given(st.lists(st.tuples(st.integers(0, 2), st.none() | st.sampled_from([-0.1, 0.1, 0.7]))))
def test_an_output_without_a_score_gets_its_inputs_mean(rows):
    inputs = torch.tensor([row for row, _ in rows], dtype=torch.long)
    scores = torch.tensor(np.array([score for _, score in rows], dtype=float))[:, None]
    filled, summary = summarise(scores, inputs, 3)
    for index in range(3):
        own = [score for row, score in rows if row == index and score is not None]
        count, mean, variance = (part[index, 0].item() for part in summary)
        assert (count, mean) == (len(own), pytest.approx(np.mean(own or [0])))
        assert variance == (pytest.approx(np.var(own)) if len(set(own)) > 1 else 0)
        expected = [mean if score is None else score for row, score in rows if row == index]
        assert filled[inputs == index, 0].tolist() == expected


@pytest.mark.parametrize("advantage", ["greedy", "leave_one_out", "rollout", "shaped", "learned"])
def test_inputs_that_a_reward_does_not_apply_to_teach_nothing(copy_data, advantage):
    flags = f"--rewards {toy.REWARDS}:cats_for_bees --advantage {advantage} --samples 8"
    model, criterion, batch = build(copy_data, flags)
    criterion(model, batch)
    experience, credit = criterion.update.latest
    has_bee = torch.tensor(["bee" in example.source for example in experience.examples])
    assert credit.advantages[has_bee].any()
    assert not has_bee.all()
    assert not credit.advantages[~has_bee].any()


def summary_of(scores):
    """[B, K] of one reward."""
    scores = torch.tensor(scores, dtype=torch.float64)
    inputs = torch.arange(len(scores)).repeat_interleave(scores.size(1))
    return summarise(scores.view(-1, 1), inputs, len(scores))[1]


def test_a_scale_is_the_deviation_within_inputs_over_the_whole_run():
    scales = Scales()
    assert scales.standardise({"x": 2}, summary_of([[5, 5], [0, 0]])) == {"x": 0}
    scales.observe(["x"], summary_of([[5, 5], [0, 0]]))
    scales.finish_update()
    weight = scales.standardise({"x": 2}, summary_of([[0, 8], [7, 7]]))["x"]
    assert weight == pytest.approx(2 * 0.1 / (16 / 4) ** 0.5)


def test_with_one_output_an_input_a_scale_is_the_deviation_between_inputs():
    assert Scales().standardise({"x": 1}, summary_of([[1], [5]])) == {"x": pytest.approx(0.05)}
    assert Scales().standardise({"x": 1}, summary_of([[0.1]] * 7)) == {"x": 0}


@pytest.mark.parametrize("criterion", ["dorb", "apdc", "scst", "mixer", "rl4nmt", "otrl"])
def test_a_rewards_units_do_not_change_the_gradient(copy_data, criterion):
    gradients = []
    for times in (1, 100):
        flags = f"--rewards {toy.REWARDS}:scaled_cats:times={times} --keep chrf"
        model, built, batch = build(copy_data, f"{flags} --criterion {criterion}")
        built(model, batch)[0].backward()
        gradients.append([x.grad for x in model.parameters() if x.grad is not None])
        assert built.update.latest[0].summary.means[:, 0].any()
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_hotter_samples_teach_a_rule_that_has_never_differed(copy_data):
    flags = f"--rewards {toy.REWARDS}:cats --keep length:min=0 --mle-weight 0 --sampler generic"
    model, criterion, batch = build(copy_data, f"{flags} --sample-temperature 0.05")
    words = model.decoder.dictionary
    ant, cat = words.index("ant"), words.index("cat")
    model.decoder.output_projection = output = torch.nn.Linear(16, len(words))
    with torch.no_grad():  # whatever the input, "ant" is likeliest and "cat" next
        output.weight.zero_()
        output.bias.fill_(-30)
        output.bias[ant], output.bias[cat] = 0, -2
    criterion(model, batch)[0].backward()
    criterion.update.finish_update()
    assert not criterion.update.latest[1].advantages.any()
    assert output.bias.grad[cat] < 0 < output.bias.grad[ant]
    assert criterion.update.exploration.stuck == {"cats": Stuck(tries=1)}  # `length` is always met
