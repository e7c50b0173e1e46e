"""`--reward-level corpus`: an output earns what it does to the score of a corpus."""

import pytest
import sacrebleu

from dorb_fairseq.rewards import Example, load_reward
from dorb_fairseq.rewards.base import Shaping

REFERENCE = "a man in a red coat walks his dog along the beach at dawn"
SHORT = "a man in a red coat walks the dog along the beach"
LONG = "a man in a red coat walks the dog along the beach at dawn on a cold day"
EXAMPLE = Example("", [REFERENCE])


def effects(name, outputs, typical):
    reward = load_reward(name)
    shaping = Shaping(typical={name: reward.statistics([typical], [EXAMPLE])[0].tolist()})
    return reward.training_scores(outputs, [EXAMPLE] * len(outputs), shaping)


@pytest.mark.parametrize("typical", [SHORT, LONG])
@pytest.mark.parametrize(("name", "sign"), [("bleu", 1), ("chrf", 1), ("ter", -1)])
def test_rewards_differ_as_sacrebleus_corpus_scores_do(name, sign, typical):
    outputs, score = ["a man", "a red dog walks", LONG], getattr(sacrebleu, f"corpus_{name}")
    corpora = [score([*[typical] * 30, text], [[REFERENCE] * 31]).score for text in outputs]
    found = effects(name, outputs, typical)
    assert found - found[0] == pytest.approx([sign * 31 * (x - corpora[0]) / 100 for x in corpora])


def test_a_mean_over_outputs_pays_each_its_own_score():
    own = load_reward("rouge_l")(["a man", LONG], [EXAMPLE] * 2)
    assert effects("rouge_l", ["a man", LONG], SHORT) == pytest.approx(own)


def test_bleu_favours_the_longer_output_only_while_the_corpus_is_short():
    outputs = ["a man in a red coat", "a man in a red coat with his dog along some old pier"]
    careful, daring = effects("bleu", outputs, SHORT)
    assert daring > careful
    careful, daring = effects("bleu", outputs, LONG)
    assert daring < careful


@pytest.mark.parametrize(("name", "typical"), [("ter", f"{LONG} {LONG} {LONG}"), ("bleu", "a man")])
def test_outputs_earn_their_own_scores_while_the_corpus_scores_nothing(name, typical):
    """Over 100 TER, or without any 4-gram, no one output would lift the corpus off its floor."""
    outputs = ["a man in", "a red"]
    better, worse = own = load_reward(name)(outputs, [EXAMPLE] * 2)
    assert better > worse
    assert effects(name, outputs, typical) == pytest.approx(own)
