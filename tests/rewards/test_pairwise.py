import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward

WORDS = st.sampled_from(["a", "a", "ab", "ba.", "Über", "b,"])
OUTPUTS = st.lists(st.lists(WORDS, max_size=40).map(" ".join), min_size=1, max_size=5)
INPUT = Example("a source", ["a reference that must not count"])


@given(OUTPUTS)
def test_bleu_and_chrf_of_each_pair_are_sacrebleus(outputs):
    for name, score in (("bleu", sacrebleu.sentence_bleu), ("chrf", sacrebleu.sentence_chrf)):
        expected = [[score(one, [other]).score / 100 for other in outputs] for one in outputs]
        np.testing.assert_allclose(load_reward(name).pairwise(outputs, INPUT), expected, atol=1e-9)


def test_any_other_metric_takes_rows_as_outputs_and_columns_as_references():
    # One insertion into two words, against one deletion from the one.
    found = load_reward("ter").pairwise(["ant bee", "ant bee cat dog"], INPUT)
    assert found.tolist() == [[1, 0.5], [0, 1]]


def test_an_inputs_own_language_chooses_the_tokenizer():
    outputs, chinese = ["猫和狗在跑", "猫和狗在跳"], Example("", [], {"target_lang": "zh"})
    expected = sacrebleu.sentence_bleu(outputs[0], outputs[1:], tokenize="zh").score
    assert 100 * load_reward("bleu").pairwise(outputs, chinese)[0, 1] == pytest.approx(expected)


def test_an_output_over_the_limit_is_refused():
    with pytest.raises(DorbError, match="over the limit"):
        load_reward("chrf").pairwise(["a" * 20_001], INPUT)
