"""Fills the page's template, which escapes every value, and writes the page and its plots."""

import base64
import difflib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dorb_fairseq import __version__
from dorb_fairseq.files import require_own, write_whole
from dorb_fairseq.report import charts
from dorb_fairseq.report.alerts import Alert, pending_checks
from dorb_fairseq.report.run import Run
from dorb_fairseq.report.styles import LENGTH, Style
from dorb_fairseq.verdict import decimals

# Words, but single characters in Chinese, Japanese and Thai, which have no spaces.
_PIECE = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff]+|.", re.DOTALL)
_MAX_LOG_WEIGHT = 2

_PAGE_TITLE = " · dorb report</title>".encode()
# Our plots are Matplotlib's and exactly 3.4 inches wide, and the PDFs have no date.
_PNG_START = re.compile(rb"\x89PNG.{8}IHDR\0\0\x03\xfc.{17}tEXtSoftware\0Matplotlib", re.DOTALL)
_PDF_SIGNS = (b"/Creator (Matplotlib", b"/MediaBox [ 0 0 244.8 ")


def render_page(
    runs: Sequence[Run],
    metrics: Mapping[str, Style],
    alerts: Mapping[Run, Sequence[Alert]],
    tuning: Mapping[str, Any] | None = None,
) -> str:
    """`tuning` is what `tuning.html` shows, above the runs."""
    scored = [name for name in metrics if any(name in run.scores for run in runs)]
    template = _environment().get_template("page.html")
    return template.render(
        runs=runs,
        metrics=metrics,
        alerts=alerts,
        scored=scored,
        settings=_settings(runs),
        tuning=tuning,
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
        "changed_pieces": changed_pieces,
        "decimals": decimals,
        "advantage_shades": advantage_shades,
        "weight_shades": weight_shades,
        "LENGTH": LENGTH,
        "pending_checks": pending_checks,
        "version": __version__,
    }
    return environment


def _data_url(chart: charts.Chart) -> str:
    # As an image, an SVG keeps its ids and styles to itself.
    return "data:image/svg+xml;base64," + base64.b64encode(charts.render(chart, "svg")).decode()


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


def changed_pieces(before: str, after: str) -> tuple[list[tuple[str, bool]], ...]:
    """Each text in pieces, each with whether the other text lacks it."""
    old, new = _PIECE.findall(before), _PIECE.findall(after)
    # Spaces do not count as matches, or a rewritten phrase would be marked word by word.
    edits = difflib.SequenceMatcher(str.isspace, old, new).get_opcodes()
    return (
        [("".join(old[i:j]), edit != "equal") for edit, i, j, _, _ in edits if i < j],
        [("".join(new[i:j]), edit != "equal") for edit, _, _, i, j in edits if i < j],
    )


def advantage_shades(advantages: Sequence[float]) -> list[float]:
    """From -1 to 1, against the sample's largest advantage."""
    finite = np.nan_to_num(advantages, posinf=0, neginf=0)
    return (finite / (abs(finite).max(initial=0) or 1)).tolist()


def weight_shades(weights: Sequence[float]) -> list[float]:
    """From -1 to 1 on a log scale, 0 being the neutral weight of 1."""
    logs = np.log(np.maximum(np.nan_to_num(weights, nan=1), 1e-9))
    return np.clip(logs / _MAX_LOG_WEIGHT, -1, 1).tolist()


def write_report(path: Path, page: str, plots: Mapping[Path, bytes]) -> None:
    """Writes nothing if any of the names is taken by a file that no report wrote."""
    require_own(path, "`dorb report`", lambda old: _PAGE_TITLE in old.partition(b"</head>")[0])
    for plot in plots:
        require_own(plot, "`dorb report`", _is_plot)
    write_whole(path, page.encode(errors="replace"))
    for plot, image in plots.items():
        write_whole(plot, image)


def render_plots(
    runs: Sequence[Run], metrics: Mapping[str, Style], folder: Path, kind: str
) -> dict[Path, bytes]:
    plots, taken = {}, set()
    for chart in _all_charts(runs, metrics):
        stem = re.sub(r"[^\w+-]+", "_", chart.name)[-80:]
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        plots[folder / f"{stem}.{kind}"] = charts.render(chart, kind)
    return plots


def _is_plot(content: bytes) -> bool:
    if content.startswith(b"%PDF"):
        return all(sign in content for sign in _PDF_SIGNS) and b"/CreationDate" not in content
    return bool(_PNG_START.match(content))


def _all_charts(runs: Sequence[Run], metrics: Mapping[str, Style]) -> Iterator[charts.Chart]:
    if len(runs) > 1:
        yield from charts.comparison_charts(runs, metrics)
    for run in runs:
        for chart in (
            *charts.floor_charts(run, metrics),
            *charts.validation_charts(run, metrics),
            *charts.schedule_charts(run, metrics),
            *charts.agreement_charts(run, metrics),
            *charts.time_charts(run),
        ):
            yield replace(chart, name=f"{run.name}-{chart.name}") if len(runs) > 1 else chart
