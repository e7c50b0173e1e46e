"""Fills the page's template, which escapes every value."""

import base64
import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2

from dorb_fairseq import __version__
from dorb_fairseq.report import charts, highlights
from dorb_fairseq.report.alerts import Alert, pending_checks
from dorb_fairseq.report.images import render
from dorb_fairseq.report.metrics import LENGTH, Metric
from dorb_fairseq.report.run import Run


def render_page(
    runs: Sequence[Run], metrics: Mapping[str, Metric], alerts: Mapping[Run, Sequence[Alert]]
) -> str:
    return (
        _environment()
        .get_template("page.html")
        .render(
            runs=runs,
            metrics=metrics,
            alerts=alerts,
            scored=[name for name in metrics if any(name in run.scores for run in runs)],
            settings=_settings(runs),
        )
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dorb_fairseq.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_url": _data_url, "counted": _counted}
    environment.globals |= {
        "charts": charts,
        "highlights": highlights,
        "LENGTH": LENGTH,
        "pending_checks": pending_checks,
        "version": __version__,
    }
    return environment


def _data_url(chart: charts.Chart) -> str:
    # As an image, an SVG keeps its ids and styles to itself.
    return "data:image/svg+xml;base64," + base64.b64encode(render(chart, "svg")).decode()


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _settings(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Each setting's value in each run, those that differ first."""
    known = [run.progress.settings for run in runs]
    names = dict.fromkeys(name for own in known for name in own if own[name] is not None)
    rows = {name: [_plain(own.get(name)) for own in known] for name in names}
    return dict(sorted(rows.items(), key=lambda row: len(set(row[1])) == 1))


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    if value is None:
        return "–"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
