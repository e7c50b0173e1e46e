import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.generation.choosing import Choice
from dorb_fairseq.rewards import Example, load_rewards
from dorb_fairseq.rewards.function import FunctionReward
from tests import toy

INPUT = Example("ant bee", [])


def pick(method, rewards, candidates):
    rewards = load_rewards(rewards) if isinstance(rewards, str) else rewards
    return Choice(method, rewards, len(candidates), 1, 1).pick(candidates, INPUT)


@given(st.lists(st.lists(st.sampled_from(toy.WORDS[:3]), max_size=3).map(" ".join), min_size=1))
def test_mbr_takes_the_highest_mean_score_against_all_candidates_repeats_too(candidates):
    def total(text):
        return sum(sacrebleu.sentence_chrf(text, [other]).score for other in candidates)

    assert total(pick("mbr", "chrf", candidates)) == pytest.approx(max(map(total, candidates)))


def test_equal_candidates_need_no_scores():
    assert pick("mbr", "cider", ["a b", "a b"]) == "a b"


def test_best_adds_up_the_rewards_and_a_tie_goes_to_the_first():
    candidates = ["a b c d", "a b", "c d", "a"]
    assert pick("best", "length:relative=true", candidates) == "a b"
    assert pick("best", "length:relative=true,length:min=4:name=long", candidates) == "a b c d"


def test_a_candidate_that_a_reward_does_not_apply_to_counts_as_its_mean():
    partial = FunctionReward("partial", lambda outputs, _: [-9, None, -1], {})
    assert pick("best", [partial], ["a", "b", "c"]) == "c"


@pytest.mark.parametrize(("method", "reward"), [("best", "bleu"), ("mbr", "length:max=3")])
def test_a_reward_of_the_other_kind_is_refused(method, reward):
    with pytest.raises(DorbError, match="use --select"):
        pick(method, reward, ["a"])
