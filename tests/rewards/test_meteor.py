import importlib.util
import shutil

import pytest

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward

needs_meteor = pytest.mark.skipif(
    not (shutil.which("java") and importlib.util.find_spec("pycocoevalcap")),
    reason="needs Java and the meteor extra",
)
PAIRS = [
    ("the boys consume an apple today", ["a kid is having food", "The boy eats an apple."]),
    ("A dog runs over the field.", ["a dog runs over the field ."]),
    ("field the over runs dog a", ["a dog runs over the field"]),
    ("he passed away in Zürich", ["he died in ZÜRICH", "he is dead"]),
    ("nothing", ["alike"]),
    ("", ["an empty output"]),
]


@pytest.mark.slow
@needs_meteor
def test_scores_equal_the_jar_s_own_and_markers_stay_text():
    hypotheses = [hypothesis for hypothesis, _ in PAIRS]
    examples = [Example("", references) for _, references in PAIRS]
    reward = load_reward("meteor")
    # As printed by `java -jar meteor-1.5.jar OUTPUTS REFERENCES -l en -norm -r 2`.
    assert reward(hypotheses, examples) == pytest.approx(
        [0.42270051, 1.0, 0.4, 0.83902439, 0.0, 0.0]
    )
    totals = reward.statistics(hypotheses, examples).sum(axis=0)
    assert reward.corpus_score(totals) == pytest.approx(0.39589651)

    spaced = ["\nthe cafe\u0301\tis\r\nopen\u2028now "]
    assert reward(spaced, [Example("", [" the café is\x85open now\n"])]) == pytest.approx([1])

    odd = "one ||| two\nEVAL ||| three\r"
    whole, part = reward([odd, "one"], [Example("", [odd])] * 2)
    assert whole == pytest.approx(1)
    assert 0 < part < 0.1


def test_missing_java_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DorbError, match="METEOR needs Java"):
        load_reward("meteor")


def test_another_language_is_refused():
    with pytest.raises(DorbError, match="only for English, not for de"):
        load_reward("meteor", "de")
