import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.report.page import advantage_shades, changed_pieces, weight_shades


@given(st.text(), st.text())
def test_marking_loses_no_text(before, after):
    sides = changed_pieces(before, after)
    assert ["".join(text for text, _ in side) for side in sides] == [before, after]


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("Two dogs are here.", "Two dogs play here.", [["are"], ["play"]]),
        ("两只狗在雪中。", "两只猫在雪中。", [["狗"], ["猫"]]),
        ("same", "same", [[], []]),
    ],
)
def test_only_what_changed_is_marked(before, after, changed):
    sides = changed_pieces(before, after)
    assert [[text for text, marked in side if marked] for side in sides] == changed


def test_shades_keep_sign_and_proportion():
    assert advantage_shades([0.1, -0.2, 0, math.nan]) == [0.5, -1, 0, 0]
    assert advantage_shades([0.0]) == [0]
    weights = [math.exp(-2), 1, math.e, 100, 0]
    assert weight_shades(weights) == pytest.approx([-1, 0, 0.5, 1, -1])
