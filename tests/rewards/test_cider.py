import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, cider, load_reward
from dorb_fairseq.rewards.kernels.bags import Frequencies

text = st.lists(st.sampled_from("aabbcde"), max_size=12).map(" ".join)
references = st.lists(text.filter(bool), min_size=1, max_size=3)
TRAINING = [
    ["a man rides a horse with a hat", "a man rides a horse"],
    ["a dog runs with a ball"],
    ["two cats sleep"],
]


def peer_scores(hypotheses, reference_sets):
    peer = pytest.importorskip("pycocoevalcap.cider.cider").Cider()
    outputs = {index: [hypothesis] for index, hypothesis in enumerate(hypotheses)}
    return peer.compute_score(dict(enumerate(reference_sets)), outputs)[1]


@given(st.lists(st.tuples(text, references), min_size=2, max_size=6))
def test_unfitted_it_equals_pycocoevalcap(batch):
    hypotheses, sets = zip(*batch, strict=True)
    assume(len(set(map(tuple, sets))) > 1)
    scores = load_reward("cider")(hypotheses, [Example("", texts) for texts in sets])
    assert scores == pytest.approx(peer_scores(hypotheses, sets), abs=1e-9)


def test_long_texts_equal_pycocoevalcap_too():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdef"), 100)) for _ in range(6)]
    hypotheses, sets = texts[:3], [[text] for text in texts[3:]]
    scores = load_reward("cider")(hypotheses, [Example("", texts) for texts in sets])
    assert scores == pytest.approx(peer_scores(hypotheses, sets), abs=1e-9)


def test_inputs_with_equal_references_each_count_but_rollouts_do_not():
    sets = [*TRAINING, TRAINING[0]]
    hypotheses = ["a man rides", "a dog runs", "two cats", "a horse"]
    examples = [Example("", texts) for texts in sets]
    scores = load_reward("cider")([*hypotheses, "a dog"], [*examples, examples[1]])
    assert scores[:4] == pytest.approx(peer_scores(hypotheses, sets))


@pytest.mark.parametrize(("spec", "ending"), [("cider", " END"), ("cider:eos=false", "")])
def test_fitted_it_scores_one_output_by_the_training_set(spec, ending, monkeypatch):
    monkeypatch.setattr(cider, "_FIT_CHUNK", 3)
    rng = np.random.default_rng(0)
    *sets, hypotheses = [
        [" ".join(rng.choice(list("abcdef"), rng.integers(1, 9))) for _ in range(size)]
        for size in [*rng.integers(1, 4, 20), 20]
    ]
    reward = load_reward(spec)
    reward.fit(iter([*sets, []]))
    alone = [
        reward([h], [Example("", texts)])[0] for h, texts in zip(hypotheses, sets, strict=True)
    ]
    ended = [[text + ending for text in texts] for texts in [*sets, hypotheses]]
    assert alone == pytest.approx(peer_scores(ended[-1], ended[:-1]))


def test_counting_the_end_penalises_a_dangling_phrase():
    def lead_of_finished(spec):
        reward = load_reward(spec)
        reward.fit(TRAINING)
        outputs = ["a man rides a horse", "a man rides a horse with a"]
        finished, dangling = reward(outputs, [Example("", TRAINING[0])] * 2)
        return finished - dangling

    assert lead_of_finished("cider") > lead_of_finished("cider:eos=false") + 0.5


@pytest.mark.parametrize(("lang", "sentence"), [("en", "Two cats eat fish."), ("zh", "男孩吃苹果")])
def test_a_copy_scores_ten_and_an_empty_output_zero(lang, sentence):
    reward = load_reward("cider", lang)
    assert reward.needs_training_references
    reward.fit([[sentence], ["other"]])
    assert reward([sentence, ""], [Example("", [sentence])] * 2) == pytest.approx([10, 0])


def test_a_single_example_is_refused_rather_than_given_zero():
    with pytest.raises(DorbError, match=r"only give 0 on a single example.*fit"):
        load_reward("cider")(["a dog", "a cat"], [Example("", ["a dog"])] * 2)
    with pytest.raises(DorbError, match="at least two training inputs"):
        load_reward("cider").fit([["a dog"]])


keys = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), -(2**62), 0, 2**62, 2**63 - 1])


@given(st.dictionaries(keys, st.integers(1, 9)), st.lists(keys))
def test_frequencies_are_looked_up_as_in_a_dictionary(counts, others):
    known, wanted = sorted(counts), [*counts, *others]
    table = Frequencies(np.int64(known), np.int32([counts[key] for key in known]), 9)
    expected = [np.log(9 / counts.get(key, 1)) for key in wanted]
    assert table.without_singles().idf(np.int64(wanted)).tolist() == pytest.approx(expected)
