"""The page about a `dorb tune`: its verdict, what changed in the outputs, and its runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dorb_fairseq import outcome
from dorb_fairseq.extremes import Extremes, Shift
from dorb_fairseq.outcome import Change, Score
from dorb_fairseq.records import LOG_FILE
from dorb_fairseq.report.alerts import find_alerts
from dorb_fairseq.report.page import render_page, write_report
from dorb_fairseq.report.run import load_runs
from dorb_fairseq.report.styles import metric_styles


def runs_in(folder: Path) -> list[Path]:
    runs = (folder / outcome.RUNS_FOLDER / name for name in outcome.MAIN_RUNS)
    return [run for run in runs if (run / LOG_FILE).exists()]


def write_tuning_report(folder: Path, page: Path) -> None:
    runs = load_runs(folders) if (folders := runs_in(folder)) else []
    metrics = metric_styles(runs)
    alerts = {run: find_alerts(run, metrics) for run in runs}
    write_report(page, render_page(runs, metrics, alerts, read_tuning(folder)), {})


def read_tuning(folder: Path) -> dict[str, Any]:
    """What the page shows of the test data."""
    found = outcome.read_outcome(folder / outcome.OUTCOME_FILE)
    changed = [
        x for x in outcome.read_changes(folder / outcome.OUTPUTS_FILE) if x.before != x.after
    ]
    return {
        "name": folder.resolve().name,
        "outcome": found,
        "changed": len(changed),
        "extremes": {name: _extremes(changed, name, x) for name, x in found.metrics.items()},
    }


def _extremes(changes: Sequence[Change], name: str, score: Score) -> Extremes:
    shifts = (
        Shift(x.source, next(iter(x.references), ""), x.before, x.after, x.scores[name])
        for x in changes
        if name in x.scores
    )
    return Extremes.of(shifts, score.is_lower_better)
