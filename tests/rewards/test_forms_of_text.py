"""Rewards on text in any normal form, with any white space, and in a language for each row."""

import sys
import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward
from dorb_fairseq.text.scripts import IGNORED_IN_WORDS, UNSEGMENTED_CHARACTER, is_plain_latin

LEXICAL = ["bleu", "chrf", "ter", "rouge_1", "rouge_2", "rouge_l", "rouge_lsum", "length", "cider"]
CASES = [
    *((name, lang) for name in LEXICAL for lang in ("en", "zh")),
    *((name, "th") for name in ("bleu", "ter")),
    ("qbleu", "en"),
]
FRAGMENTS = [
    *"\n\t\r\x0b\x85\u2028\xa0\u200c\xad.,?-|が猫ก한ệÅ",
    *["\r\n", "\n\n  ", "-\n", "\n-", " ", " ", "The", "cat", "it's,", "5.", "<n>", "&amp;", "|||"],
]
pieces = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)
# With enough words for every order of n-gram.
texts = st.tuples(pieces, pieces, pieces).map(lambda x: f"{x[0]} one two {x[1]} six ten {x[2]}")
spaces = st.text(" \n\t\r", max_size=2)


def load(name, lang):
    reward = load_reward(name, lang)
    reward.fit([["red fox"], ["old owl"]])
    return reward


def one(reward, output, reference):
    return reward([output], [Example("", [reference])])[0]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "lang"), CASES)
def test_a_perfect_output_earns_the_top_reward(name, lang):
    reward = load(name, lang)

    @settings(max_examples=25)
    @given(st.lists(texts, min_size=1, max_size=3), spaces, spaces, st.sampled_from(["NFC", "NFD"]))
    def check(references, before, after, form):
        outputs = [unicodedata.normalize(form, text) for text in references]
        padded = [unicodedata.normalize("NFD", f"{before}{x}{after}") for x in references]
        top = [10 if name == "cider" else 1] * len(outputs)
        for written in (references, padded):
            assert reward(outputs, [Example("", [x]) for x in written]) == pytest.approx(top)

    check()


def test_cider_counts_normal_forms_as_one_in_its_weights():
    training = [["très tôt ce matin"], ["très tard ce soir"], ["un été chaud"]]
    plain, decomposed = load_reward("cider", "fr"), load_reward("cider", "fr")
    plain.fit(training)
    decomposed.fit([unicodedata.normalize("NFD", text)] for (text,) in training)
    assert one(plain, "très tôt", "très tôt ce matin") == one(
        decomposed, "très tôt", training[0][0]
    )


@pytest.mark.parametrize("lang", ["en", "fa"])
@pytest.mark.parametrize(
    ("output", "reference"),
    [
        ("نامه\u200cها را", "خانه\u200cها را"),  # a non-joiner
        ("क्\u200dष है", "त्\u200dष है"),  # a joiner
        ("ශ්\u200dරී ලංකා", "ක්\u200dරී ලංකා"),
        ("при\xadход дом", "вы\xadход дом"),
        ("كـتاب هنا", "عـتاب هنا"),  # a stretched letter
        ("של\u200fום לך", "חל\u200fום לך"),
    ],
)
def test_what_stands_within_a_word_does_not_split_it(lang, output, reference):
    assert one(load_reward("rouge_1", lang), output, reference) == 1 / 2
    assert one(load_reward("length:min=4", lang), f"{output} \u200f", "") == 1 / 2


def test_a_soft_hyphen_splits_only_english_words_as_rouge_score_does():
    assert one(load_reward("rouge_1", "de"), "Bei\xadspiel", "Beispiel") == 1
    assert one(load_reward("rouge_1", "en"), "exam\xadple", "exam ple") == 1


@pytest.mark.parametrize(
    ("lang", "first", "second", "joints"),
    [
        ("en", "The cat sat on the mat.", "The dog sat with Dr. Li!", [" ", "\n", "<n>", " <n> "]),
        ("en", "the cat sat .", "the dog sat too .", [" ", "\r\n"]),
        ("en", 'He said "go."', "iPhones sold well.", [" ", "\t"]),
        ("de", "Er sagte „geh.“", "Sie blieb z. B. hier.", [" ", "\n\n"]),
        ("zh", "猫在沙发上睡觉。", "狗在门口等人！", ["", " ", "\n"]),
        ("hi", "लड़का सेब खाता है।", "वह घर जाता है।", [" ", "\n"]),
        ("ar", "هل أنت هنا؟", "أنا في البيت.", [" "]),
        ("th", "แมวนอนอยู่บนโซฟา", "หมารออยู่ที่ประตู", [" ", "\n"]),
    ],
)
def test_rouge_lsum_ignores_the_order_of_sentences(lang, first, second, joints):
    reward = load_reward("rouge_lsum", lang)
    for ours in joints:
        for theirs in joints:
            assert one(reward, second + ours + first, first + theirs + second) == 1
    assert one(load_reward("rouge_l", lang), f"{second} {first}", f"{first} {second}") < 1


def test_rouge_lsum_takes_lines_as_rouge_score_does_where_both_sides_have_them():
    output, reference = "It rains. We stay in.\nAll day.", "We stay in. It rains.\nAll day."
    peer = RougeScorer(["rougeLsum"]).score(reference, output)["rougeLsum"].fmeasure
    outputs, examples = [output, output.replace("\n", " ")], [Example("", [reference])] * 2
    assert peer < 1
    assert load_reward("rouge_lsum")(outputs, examples) == pytest.approx([peer, 1])
    assert load_reward("rouge_lsum:split=true")(outputs, examples) == [1, 1]


def test_rouge_lsum_still_minds_the_order_within_a_sentence():
    assert one(load_reward("rouge_lsum"), "Li met Dr. Wu.", "Wu met Dr. Li.") == 2 / 4


ROWS = [
    ("de", "Der Bär schläft im Haus.", "Der Bär schläft im Wald."),
    ("zh", "猫在沙发上睡觉。", "狗在沙发上睡觉。"),
    ("en", "Suárez can't sleep at all.", "Suárez can't swim at all."),
    ("zh", "他今天很忙。", "她今天很忙。"),
    ("de", "Wir gehen früh zur Tür.", "Wir gehen spät zur Tür."),
    ("en", "It is a fine day.", "It is a fine night."),
]


@pytest.mark.parametrize("name", LEXICAL)
def test_each_row_scores_as_it_would_among_its_own_language(name):
    examples = [Example("", [text], {"target_lang": lang}) for lang, _, text in ROWS]
    reward = load_reward(name)
    reward.fit(examples)
    expected = []
    for lang, output, reference in ROWS:
        alone = load_reward(name, lang)
        alone.fit([text] for own, _, text in ROWS if own == lang)
        expected.append(one(alone, output, reference))
    assert min(expected) > 0
    assert reward([output for _, output, _ in ROWS], examples) == pytest.approx(expected)


def test_cider_refuses_a_language_that_training_lacks():
    with pytest.raises(DorbError, match="is in zh, and no training input is"):
        load("cider", "de")(["猫"], [Example("", ["猫"], {"target_lang": "zh"})])


def test_a_users_function_and_program_are_told_each_rows_language(tmp_path):
    (path := tmp_path / "own.py").write_text(
        "import json, sys\n"
        "def is_chinese(outputs, examples, lang): return [lang == 'zh'] * len(outputs)\n"
        "def is_python(outputs, examples, lang='py'): return [lang == 'py'] * len(outputs)\n"
        "if __name__ == '__main__':\n"
        "    for count, line in enumerate(sys.stdin):\n"
        "        asked = json.loads(line)\n"
        "        print([10 * count + (asked['lang'] == 'zh')] * len(asked['hypotheses']))\n"
        "        sys.stdout.flush()\n"
    )
    examples = [Example("", ["\r\n"], extras) for extras in ({}, {"target_lang": "zho"}, {})]
    outputs = ["a\nb", "\r", "\u2028"]
    assert load_reward(f"{path}:is_chinese", "de")(outputs, examples) == [0, 1, 0]
    assert load_reward(f"{path}:is_chinese:lang=zh", "de")(outputs, examples) == [1, 1, 1]
    assert load_reward(f"{path}:is_python", "de")(outputs, examples) == [1, 1, 1]
    # One process answers for both languages.
    assert load_reward(f"command:run='{sys.executable} {path}'")(outputs, examples) == [0, 11, 0]


def test_plain_latin_holds_nothing_that_the_slow_patterns_look_for():
    plain = "".join(filter(is_plain_latin, map(chr, range(128, 0x10000))))
    assert set("ßé„“–…€ệ") < set(plain)
    sought = rf"(?V1){UNSEGMENTED_CHARACTER}|{IGNORED_IN_WORDS}|[\u200b\p{{Sentence_Terminal}}]"
    assert not regex.search(sought, plain)
