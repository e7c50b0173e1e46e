import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from dorb_fairseq.rewards import Example, load_reward

PEERS = {"rouge_1": "rouge1", "rouge_2": "rouge2", "rouge_l": "rougeL", "rouge_lsum": "rougeLsum"}
FRAGMENTS = [*"aAb5 \n\r\t.-_'áßİµºʻʼ½Ａ\u212a\u0301\u0303\u0323\xa0😀", "Suárez", " a ", " b "]
text = st.lists(st.sampled_from(FRAGMENTS), max_size=16).map("".join)


def assert_equals_rouge_score(name, hypotheses, examples):
    peer = RougeScorer([PEERS[name]])
    expected = [
        peer.score_multi(example.references, hypothesis)[PEERS[name]].fmeasure
        for hypothesis, example in zip(hypotheses, examples, strict=True)
    ]
    reward = load_reward(name)
    reward.as_written = True  # as in `dorb score`
    assert reward(hypotheses, examples) == pytest.approx(expected, abs=1e-9)
    totals = reward.statistics(hypotheses, examples).sum(axis=0)
    assert reward.corpus_score(totals) == pytest.approx(sum(expected) / len(expected))


@pytest.mark.parametrize("name", PEERS)
@given(st.lists(st.tuples(text, st.lists(text, min_size=1, max_size=3)), min_size=1, max_size=4))
def test_equals_rouge_score_on_any_latin_text(name, batch):
    hypotheses = [hypothesis for hypothesis, _ in batch]
    assert_equals_rouge_score(name, hypotheses, [Example("", refs) for _, refs in batch])


@pytest.mark.parametrize("name", PEERS)
def test_equals_rouge_score_on_news(name, news):
    assert_equals_rouge_score(name, *news("en"))


@pytest.mark.parametrize("name", PEERS)
def test_equals_rouge_score_where_many_subsequences_tie(name):
    rng = random.Random(0)
    texts = [" ".join(rng.choices("aabbc\n", k=rng.randrange(25))) for _ in range(600)]
    examples = [Example("", texts[i : i + rng.randint(1, 2)]) for i in range(300)]
    assert_equals_rouge_score(name, texts[:300:-1], examples[:299])


@pytest.mark.parametrize("lang", ["en", "xx"])
@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize(
    "sentence",
    [
        "男孩吃苹果",
        "コーヒーを飲む",
        "เด็กกินแอปเปิ้ล",
        "소년이 사과를 먹는다",
        "мальчик ест яблоко",
        "το αγόρι τρώει",
        "الولد يأكل تفاحة",
        "लड़का सेब खाता है",
        "cậu bé ăn táo",
    ],
)
def test_identical_text_scores_one_in_every_script(sentence, name, lang):
    assert load_reward(name, lang)([sentence], [Example("", [sentence])]) == [1]


@pytest.mark.parametrize(
    ("name", "lang", "hypothesis", "reference", "expected"),
    [
        ("rouge_l", "en", "the boy eats", "the boy eats an apple", 2 * 3 / (3 + 5)),
        ("rouge_1", "en_XX", "Suárez", "su rez", 1),
        ("rouge_1", "es", "Suárez", "su rez", 0),
        ("rouge_1", "de", "schön GRÜN", "schün grün", 1 / 2),
        ("rouge_1", "de", "scho\u0308n", "scho n", 0),
        ("rouge_1", "en", "Мальчик ест", "мальчик спит", 1 / 2),
        # Vowel signs are marks, and belong to the word.
        ("rouge_1", "hi", "खाता है", "खाती है", 1 / 2),
        # By character, without the punctuation, and "iphone" as one word.
        ("rouge_1", "zh", "他买iPhone。", "她买了iphone。", 2 * 2 / (3 + 4)),
        ("rouge_2", "th", "กขค", "กขง", 1 / 2),
        ("rouge_l", "en", "c d\na b", "a b\nc d", 1 / 2),
        ("rouge_lsum", "en", "c d\na b", "a b\nc d", 1),
        # The letter that stands for an unknown word still counts as a word of the reference.
        ("rouge_1", "en", "a <unk>", "a \ua66e", 1 / 2),
    ],
)
def test_values_worked_by_hand(name, lang, hypothesis, reference, expected):
    scores = load_reward(name, lang)([hypothesis], [Example("", [reference])])
    assert scores == pytest.approx([expected])
