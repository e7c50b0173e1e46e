import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.report.run import Series, load_runs
from tests.report.simulated import save


@given(st.integers(1, 3000))
def test_smoothing_follows_a_trend_and_stays_within_its_values(count):
    smooth = Series(((n, 100.0 + n) for n in range(count)), None).smoothed()
    assert 100 <= smooth[0] <= smooth[-1] < 100 + count
    assert (np.diff(smooth) >= 0).all()
    assert smooth[count // 2] == pytest.approx(100 + count // 2, abs=0.5)


def test_smoothing_removes_a_zigzag():
    smooth = Series(((n, (-1) ** n) for n in range(200)), None).smoothed()
    assert abs(smooth).max() < 0.2


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["a/one"], ["one"]),
        (["a/one", "b/two", "a/one"], ["one", "two"]),
        (["runs/a/saved", "runs/b/saved"], ["a/saved", "b/saved"]),
    ],
)
def test_runs_get_short_distinct_names(tmp_path, folders, names):
    runs = load_runs([save(tmp_path / folder, []) for folder in folders])
    assert [run.name for run in runs] == names
