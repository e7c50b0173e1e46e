import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from dorb_fairseq.report import charts
from dorb_fairseq.report.styles import metric_styles
from tests.report.simulated import as_run, simulate


def drawn(make_charts, run):
    axes = {}
    for chart in make_charts(run, metric_styles([run])):
        chart.draw(figure := Figure(layout="constrained"))
        axes[chart.name] = figure.axes
    return axes


def test_a_score_is_drawn_against_its_start_above_the_arm_in_force():
    lines = simulate(12)
    axes, strip = drawn(charts.validation_charts, as_run(lines))["score-chrf"]
    points, _, start = axes.lines
    expected = [(line["update"], 100 * line["scores"]["chrf"]) for line in lines]
    np.testing.assert_allclose(points.get_xydata(), expected)
    assert start.get_ydata()[0] == pytest.approx(100 * lines[0]["start_scores"]["chrf"])

    metrics = metric_styles([as_run(lines)])
    for arm, patch in zip(("bleu", "chrf"), strip.patches, strict=True):
        tops, edges, bottoms = patch.get_data()
        assert list(edges) == list(range(0, 121, 10))
        assert list(tops - bottoms) == [line["arm"] == arm for line in lines]
        assert to_hex(patch.get_facecolor()) == metrics[arm].colour


@pytest.mark.parametrize("schedule", ["alternate", "random", "weighted"])
def test_no_arm_is_shown_for_a_round_that_had_several(schedule):
    run = as_run(simulate(4, schedule=schedule), settings={"reward_schedule": schedule})
    assert len(drawn(charts.validation_charts, run)["length"]) == 1
    assert drawn(charts.schedule_charts, run) == {}


def test_hm_shows_the_controller_and_each_child():
    lines = simulate(20, schedule="hm")
    shown = drawn(charts.schedule_charts, as_run(lines))
    assert list(shown) == ["controller", "child-bleu", "child-chrf"]
    for child, row in zip(("bleu", "chrf"), shown["controller"][0].patches, strict=True):
        tops, _, bottoms = row.get_data()
        assert list(tops != bottoms) == [line["child"] == child for line in lines]
        curve = shown[f"child-{child}"][0].lines[1].get_ydata()
        assert list(curve) == [line["children"][child]["chrf"] for line in lines]


@pytest.mark.parametrize(
    ("name", "value", "label", "text"),
    [
        ("bleu", 0.297, "BLEU", "29.7"),
        ("cider", 1.135, "CIDEr-D", "113.5"),
        ("ter", 0.45, "100 − TER", "45.0"),
        ("mine", 0.297, "mine", "0.297"),
        ("mine", -0.00123, "mine", "−0.00123"),
        ("mine", 1234.4, "mine", "1,234"),
        ("bleu", 29.7, "bleu", "29.7"),  # a user's function of that name
    ],
)
def test_only_the_papers_metrics_are_scaled(name, value, label, text):
    line = {"update": 1, "arm": name, "probabilities": {name: 1}, "scaled": {}}
    metric = metric_styles([as_run([{**line, "scores": {name: value}}])])[name]
    assert (metric.label, metric.format(value)) == (label, text)
