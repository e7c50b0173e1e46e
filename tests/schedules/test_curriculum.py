import json
import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.schedules import Schedule, Settings
from dorb_fairseq.schedules.curriculum import Curriculum, load_schedule

UCB = f"{Path(__file__).parents[2] / 'examples' / 'ucb_schedule.py'}:UCB"
ARMS = ("a", "b", "c")


def settings(**changes):
    return Settings(arms=ARMS, metrics=ARMS, round_length=1, controller_round_length=3, **changes)


def started(spec, **changes):
    curriculum = Curriculum(load_schedule(spec, settings(**changes)))
    curriculum.start(dict.fromkeys(ARMS, 0.0))
    return curriculum


class Thompson(Schedule):
    """Keeps state that no serialiser would take, and draws random numbers."""

    def __init__(self, settings):
        super().__init__(settings)
        self.wins = Counter()
        self.luck = lambda arm: self.random.betavariate(1 + self.wins[arm], 2)

    def observe(self, finished):
        self.wins[finished.arm] += finished.scaled["a"]

    def probabilities(self):
        best = max(range(3), key=self.luck)
        return [arm == best for arm in range(3)]


@pytest.mark.parametrize("spec", ["sm", "hm", UCB], ids=["sm", "hm", "ucb"])
@pytest.mark.parametrize("feedback", ["level", "gain"])
@pytest.mark.parametrize("best", ARMS)
def test_bandits_find_a_planted_best_arm(spec, feedback, best):
    curriculum, noise = started(spec, feedback=feedback), random.Random(0)
    scores, pulls = dict.fromkeys(ARMS, 0.0), []
    for update in range(1, 601):
        (arm,) = curriculum.weights(update - 1)
        # Under `level` the best arm lifts the scores for its round; under `gain`, for good.
        base = scores if feedback == "gain" else dict.fromkeys(ARMS, 0.0)
        scores = {name: base[name] + (arm == best) + noise.gauss(0, 0.3) for name in ARMS}
        pulls.append(curriculum.finish_round(update, scores)["arm"])
    assert pulls[300:].count(best) > 0.65 * 300


@given(
    st.sampled_from(["sm", "hm", "random", "alternate", "weighted", UCB, Thompson]),
    st.sampled_from(["level", "gain"]),
    st.lists(st.tuples(*[st.floats(0, 1)] * 3), min_size=1, max_size=12),
    st.data(),
)
def test_resuming_at_any_round_changes_nothing(spec, feedback, rounds, data):
    def new():
        own = settings(feedback=feedback)
        return Curriculum(load_schedule(spec, own) if isinstance(spec, str) else spec(own))

    def play(stop):
        curriculum, lines = new(), []
        curriculum.start(dict.fromkeys(ARMS, 0.5))
        for update, scores in enumerate(rounds, 1):
            if update == stop:
                state, curriculum = json.dumps(curriculum.state_dict()), new()
                curriculum.load_state_dict(json.loads(state))
            lines.append(curriculum.finish_round(update, dict(zip(ARMS, scores, strict=True))))
        return lines

    assert play(stop=data.draw(st.integers(1, len(rounds)))) == play(stop=None)


def test_alternation_switches_every_update():
    curriculum = started("alternate")
    assert [curriculum.weights(update) for update in range(4)] == [{n: 1} for n in "abca"]


def test_random_is_uniform_and_repeatable_and_follows_the_seed():
    def draws(seed):
        curriculum = started("random", seed=seed)
        return [next(iter(curriculum.weights(update))) for update in range(3000)]

    assert draws(1) == draws(1) != draws(2)
    assert all(900 < count < 1100 for count in map(draws(1).count, ARMS))


def test_weighted_uses_its_weights_or_the_mean():
    assert started("weighted").weights(0) == dict.fromkeys(ARMS, 1 / 3)
    curriculum = started("weighted", weights=(3.0, 0.0, 1.0))
    assert curriculum.weights(5) == {"a": 3, "c": 1}
    line = curriculum.finish_round(1, dict.fromkeys(ARMS, 0.0))
    assert (line["arm"], line["probabilities"]) == (None, {"a": 0.75, "b": 0, "c": 0.25})


def test_ucb_tries_each_arm_once_and_logs_its_own_details():
    curriculum = started(UCB)
    lines = [curriculum.finish_round(update, dict.fromkeys(ARMS, 0.0)) for update in (1, 2, 3)]
    assert [line["arm"] for line in lines] == list(ARMS)
    assert [line["details"]["pulls"] for line in lines] == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]


def test_a_schedules_details_may_have_the_names_of_the_logs_own_keys():
    own = {"format_version": 7, "update": "mine", "children": ["a"]}

    class Chatty(Thompson):
        def details(self):
            return own

    curriculum = Curriculum(Chatty(settings()))
    curriculum.start(dict.fromkeys(ARMS, 0.0))
    line = curriculum.finish_round(1, dict.fromkeys(ARMS, 0.0))
    assert (line["details"], line["update"]) == (own, 1)
    assert not {"format_version", "children"} & set(line)


@pytest.mark.parametrize("answer", [[0.5, 0.5], [1, 1, 1], [2, -1, 0], [float("nan"), 0, 1]])
def test_a_schedule_that_returns_no_distribution_is_named(answer):
    class Wrong(Schedule):
        def probabilities(self):
            return answer

    with pytest.raises(DorbError, match=r"Wrong.probabilities\(\) returned .* after update 0"):
        Curriculum(Wrong(settings()))


@pytest.mark.parametrize("answer", [[1, 0], [float("nan"), 0, 1]])
def test_a_schedule_that_returns_bad_weights_is_named(answer):
    class Wrong(Thompson):
        def weights(self, update, arm):
            return answer

    with pytest.raises(DorbError, match=r"Wrong.weights\(\) returned .* 3 finite numbers"):
        Curriculum(Wrong(settings())).weights(0)
