"""How several rewards are weighed against each other."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.rewards import load_reward
from dorb_fairseq.training.measured import Measured
from dorb_fairseq.training.selection import Selection
from dorb_fairseq.verdict import ModelId
from tests import toy

REWARDS = {name: load_reward(f"{toy.REWARDS}:cats:name={name}", "en") for name in ("text", "rule")}
TEXT = np.tile([0.5, 0.7], 50)  # a mean of 0.6 and a standard deviation of 0.1


def rule(share):
    return (np.arange(100) < 100 * share).astype(float)


def measured(text, rule):
    scores = {"text": text, "rule": rule}
    return Measured({k: np.column_stack([x, np.ones(len(x))]) for k, x in scores.items()}, 1.0)


def kept_of(*models, weights=(1, 1)):
    selection = Selection(
        SimpleNamespace(by_name=REWARDS, floors=[]), dict(zip(REWARDS, weights, strict=True))
    )
    gains = []
    for update, model in enumerate(models):
        gains.append(selection.gain(measured(*model)))
        selection.add(ModelId(update), measured(*model), gains[-1])
    return selection.kept.update, gains


def test_a_gain_is_the_mean_change_in_standard_deviations():
    _, gains = kept_of((TEXT, rule(0.5)), (TEXT + 0.01, rule(0.6)))
    assert gains == pytest.approx([0, (0.01 / 0.1 + 0.1 / 0.5) / 2])


def test_a_rule_does_not_outweigh_a_metric_by_its_scale():
    # The plain mean of the two scores rises by 0.015.
    assert kept_of((TEXT, rule(0.5)), (TEXT - 0.01, rule(0.54)))[0] == 0


def test_no_gain_makes_up_for_a_large_loss():
    start = (TEXT, rule(0))
    assert kept_of(start, (TEXT - 0.01, rule(1)))[0] == 1
    assert kept_of(start, (TEXT - 0.03, rule(1)))[0] == 0
    assert kept_of(start, (TEXT - 0.03, rule(1)), weights=(0, 1))[0] == 1


SCORES = st.lists(st.integers(0, 8), min_size=6, max_size=6).map(lambda x: np.array(x) / 8)
MODELS = st.lists(st.tuples(SCORES, SCORES), min_size=2, max_size=5)


@given(MODELS, st.sampled_from([1 / 64, 128]), st.integers(-3, 3))
def test_a_rewards_units_change_nothing(models, factor, shift):
    rescaled = [(text, factor * (rule + shift)) for text, rule in models]
    assert kept_of(*rescaled)[1] == pytest.approx(kept_of(*models)[1])


@given(MODELS)
def test_no_other_model_beats_the_kept_one_on_every_reward(models):
    means = np.array(models).mean(2)
    assert not (means > means[kept_of(*models)[0]]).all(1).any()
