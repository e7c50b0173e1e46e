"""The page about a `dorb tune`: its verdict, what changed in the outputs, and its runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq import outcome
from dorb_fairseq.outcome import Change, Score
from dorb_fairseq.records import LOG_FILE
from dorb_fairseq.report.alerts import find_alerts
from dorb_fairseq.report.page import render_page, write_report
from dorb_fairseq.report.run import load_runs
from dorb_fairseq.report.styles import metric_styles

_SHOWN = 5  # wins of each metric, and as many losses


class Extremes(NamedTuple):
    """The changed outputs that one metric scores higher, and lower, the largest first."""

    wins: list[Change]
    losses: list[Change]


def runs_in(folder: Path) -> list[Path]:
    runs = (folder / outcome.RUNS_FOLDER / name for name in outcome.MAIN_RUNS)
    return [run for run in runs if (run / LOG_FILE).exists()]


def write_tuning_report(folder: Path, page: Path) -> None:
    found = outcome.read_outcome(folder / outcome.OUTCOME_FILE)
    changed = [
        x for x in outcome.read_changes(folder / outcome.OUTPUTS_FILE) if x.before != x.after
    ]
    runs = load_runs(folders) if (folders := runs_in(folder)) else []  # they may have been deleted
    metrics = metric_styles(runs)
    tuning = {
        "name": folder.resolve().name,
        "outcome": found,
        "changed": len(changed),
        "extremes": {name: extremes(changed, name, x) for name, x in found.metrics.items()},
        "shown": _SHOWN,
    }
    alerts = {run: find_alerts(run, metrics) for run in runs}
    write_report(page, render_page(runs, metrics, alerts, tuning), {})


def extremes(changed: Sequence[Change], name: str, score: Score) -> Extremes:
    def gain(change: Change) -> float:
        before, after = change.scores.get(name, (0, 0))
        return before - after if score.is_lower_better else after - before

    ordered = sorted(changed, key=lambda change: -abs(gain(change)))
    return Extremes([x for x in ordered if gain(x) > 0], [x for x in ordered if gain(x) < 0])
