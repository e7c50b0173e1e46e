import pytest

from dorb_fairseq.report.alerts import find_alerts
from dorb_fairseq.report.styles import metric_styles
from tests.report.simulated import as_run, simulate

SEEDS = range(20)
BLEU_HELPS = {"bleu": {"bleu": 0.005, "chrf": 0.005}}
TRADE = {arm: {"bleu": -0.0015, "chrf": 0.0008} for arm in ("bleu", "chrf")}


def alerts(lines, **settings):
    run = as_run(lines, settings=settings)
    return find_alerts(run, metric_styles([run]))


def runs_warned(title, count, effects=None, **options):
    logs = (simulate(count, effects, seed=seed, **options) for seed in SEEDS)
    return sum(any(title in alert.title for alert in alerts(log)) for log in logs)


def step_change(scores, length=18.0):
    """Ten rounds without noise, of which the last five have these values."""
    lines = simulate(10, schedule="weighted")
    for number, line in enumerate(lines):
        line["start_scores"] = {"bleu": 0.322, "chrf": 0.566}
        line["scores"] = scores if number >= 5 else line["start_scores"]
        line["length"] = length if number >= 5 else 18.0
    return lines


@pytest.mark.parametrize("count", [1, 3, 8, 15, 40])
def test_noise_alone_gets_no_warning(count):
    assert runs_warned("", count) == 0


@pytest.mark.parametrize(("schedule", "count"), [("sm", 80), ("hm", 150)])
def test_a_bandit_that_finds_the_better_reward_gets_no_warning(schedule, count):
    assert runs_warned("", count, BLEU_HELPS, schedule=schedule, feedback="gain") == 0


def test_a_trade_and_a_drift_are_seen_through_noise():
    assert runs_warned("bought", 30, TRADE) == len(SEEDS)
    assert runs_warned("shorter", 10, drift=-0.2) == len(SEEDS)


def test_warnings_give_the_numbers():
    trade, drift = alerts(step_change({"bleu": 0.273, "chrf": 0.578}, length=22.5))
    assert trade.finding == "chrF rose from 56.6 to 57.8, while BLEU fell from 32.2 to 27.3."
    assert "--reward-schedule hm" in trade.advice
    assert drift.title == "Outputs are getting longer"
    assert drift.finding == "Their mean length went from 18.0 to 22.5 tokens (+25%)."


def test_a_small_trade_or_drift_is_let_be():
    assert alerts(step_change({"bleu": 0.329, "chrf": 0.563}, length=17.0)) == []


def test_a_fall_that_buys_nothing_is_no_trade():
    (alert,) = alerts(step_change({"bleu": 0.1, "chrf": 0.566}))
    assert alert.title == "Scores are falling"


def test_a_fall_within_the_noise_is_let_be():
    lines = step_change({"bleu": 0.3, "chrf": 0.566})
    assert alerts(lines)
    for line in lines[::2]:
        line["scores"] = {**line["scores"], "bleu": 0.28}
    for line in lines[1::2]:
        line["scores"] = {**line["scores"], "bleu": 0.32}
    assert alerts(lines) == []


@pytest.mark.parametrize("schedule", ["sm", "hm"])
def test_a_bandit_fed_noise_is_caught_however_far_it_wanders(schedule):
    assert runs_warned("learning nothing", 150, schedule=schedule) >= 16  # 9 in 10 are expected


def test_a_bandit_that_cannot_act_on_its_feedback_is_caught():
    (alert,) = alerts(simulate(80, BLEU_HELPS, feedback="gain", gamma=0.001))
    assert "--bandit-gamma" in alert.advice


@pytest.mark.parametrize(("feedback", "remedy"), [("level", "gain"), ("gain", "--bandit-round")])
def test_advice_never_names_the_setting_in_use(feedback, remedy):
    (alert,) = alerts(simulate(60), reward_schedule="sm", bandit_feedback=feedback)
    assert remedy in alert.advice


@pytest.mark.parametrize("schedule", ["alternate", "random", "weighted"])
def test_a_fixed_schedule_need_not_learn(schedule):
    lines = simulate(80, schedule=schedule)
    assert alerts(lines) == alerts(lines, reward_schedule=schedule) == []


def test_a_users_schedule_need_not_learn():
    assert alerts(simulate(60), reward_schedule="mine.py:Annealed") == []
