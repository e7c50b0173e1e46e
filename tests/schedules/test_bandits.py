"""Hand-worked traces."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.schedules import Round, Settings
from dorb_fairseq.schedules.bandits import Exp3, HierarchicalBandit, SingleBandit
from dorb_fairseq.schedules.curriculum import Feedback, QuantileScaler


def settings(names="ab", **changes):
    return Settings(arms=tuple(names), metrics=tuple(names), gamma=0.2, **changes)


def show(schedule, update, arm, **scaled):
    assert schedule.ends_round(update)
    schedule.observe(Round(update=update, arm=arm, scores={}, scaled=scaled))


def test_exp3():
    bandit = Exp3(2, gamma=0.2)
    assert bandit.probabilities() == [0.5, 0.5]
    bandit.reward(0, 1.0)  # w0 = exp(0.2 * 1 / (0.5 * 2)) = 1.221403
    assert bandit.probabilities() == pytest.approx([0.539867, 0.460133], abs=1e-6)
    bandit.reward(1, 0.5)  # w1 = exp(0.2 * 0.5 / (0.460133 * 2)) = 1.114788
    assert bandit.probabilities() == pytest.approx([0.518254, 0.481746], abs=1e-6)


def test_exp3_does_not_overflow():
    bandit = Exp3(2, gamma=0.5)
    for _ in range(5000):
        bandit.reward(0, 1.0)
    assert bandit.probabilities() == pytest.approx([0.75, 0.25])


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(0, 1))), st.floats(0.01, 1))
def test_exp3_always_explores(pulls, gamma):
    bandit = Exp3(3, gamma)
    for arm, reward in pulls:
        bandit.reward(arm, reward)
    assert math.isclose(sum(bandit.probabilities()), 1)
    assert min(bandit.probabilities()) >= gamma / 3


def test_scaling_uses_the_last_values_without_the_current_one():
    scale = QuantileScaler(history=3)
    assert [scale(0), scale(10)] == [0.5, 0.5]  # too short a history
    assert scale(3.5) == pytest.approx(0.25)  # of 0, 10: percentiles 2 and 8
    assert scale(20) == 1  # of 0, 3.5, 10: 1.4 and 7.4
    assert scale(6) == 0  # of 3.5, 10, 20, as 0 is forgotten: 6.1 and 16
    assert scale(11.925) == pytest.approx(0.75)  # of 3.5, 6, 20: 4.5 and 14.4


def test_a_flat_history_is_neutral():
    scale = QuantileScaler(history=5)
    assert [scale(0.3) for _ in range(6)] == [0.5] * 6


def test_level_rewards_any_rise_and_gain_tells_them_apart():
    scores = [1, 5, 6, 10, 11]
    assert list(map(Feedback("level", 20, start=0), scores)) == [0.5, 1, 1, 1, 1]
    assert list(map(Feedback("gain", 20, start=0), scores)) == [0.5, 0.5, 0, 1, 0]


def test_sm_bandit_is_paid_the_mean_scaled_score():
    bandit = SingleBandit(settings())
    show(bandit, 10, arm=1, a=1.0, b=0.5)  # w1 = exp(0.2 * 0.75 / (0.5 * 2)) = 1.161834
    assert bandit.probabilities() == pytest.approx([0.470056, 0.529944], abs=1e-6)


def test_hm_bandit():
    bandit = HierarchicalBandit(settings(round_length=2, controller_round_length=3))
    assert [update for update in range(1, 9) if bandit.ends_round(update)] == [2, 3, 4, 6, 8]
    assert bandit.details()["child"] == "a"

    show(bandit, 2, arm=0, a=1.0, b=0.0)  # child a is paid its own score, 1
    assert bandit.probabilities() == pytest.approx([0.539867, 0.460133], abs=1e-6)
    show(bandit, 3, arm=0, a=0.9, b=0.2)  # the controller alone: no pay, and b is weakest
    assert (bandit.details()["child"], bandit.probabilities()) == ("b", [0.5, 0.5])
    show(bandit, 4, arm=1, a=1.0, b=0.0)  # paid 0
    show(bandit, 6, arm=1, a=0.1, b=0.75)  # both: b is paid 0.75, then a takes over
    assert bandit.details()["child"] == "a"
    assert bandit.probabilities() == pytest.approx([0.539867, 0.460133], abs=1e-6)
    assert bandit.details()["children"]["b"]["b"] == pytest.approx(0.529944, abs=1e-6)


def test_hm_ties_starve_no_metric():
    bandit = HierarchicalBandit(settings("abc", round_length=1, controller_round_length=1))
    children = []
    for update in range(1, 7):
        show(bandit, update, arm=0, a=1.0, b=1.0, c=1.0)
        children.append(bandit.details()["child"])
    assert children == list("bcabca")
