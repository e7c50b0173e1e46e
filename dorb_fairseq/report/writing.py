"""Writes a report's page and plots, over nothing but those of an earlier report."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dorb_fairseq.files import require_own, write_whole
from dorb_fairseq.report import charts
from dorb_fairseq.report.charts import render
from dorb_fairseq.report.run import Run
from dorb_fairseq.report.styles import Style

_PAGE_TITLE = " · dorb report</title>".encode()
# Our plots are Matplotlib's and exactly 3.4 inches wide, and the PDFs have no date.
_PNG_START = re.compile(rb"\x89PNG.{8}IHDR\0\0\x03\xfc.{17}tEXtSoftware\0Matplotlib", re.DOTALL)
_PDF_SIGNS = (b"/Creator (Matplotlib", b"/MediaBox [ 0 0 244.8 ")


def write_report(path: Path, page: str, plots: Mapping[Path, bytes]) -> None:
    """Writes nothing if any of the names is taken by a file that no report wrote."""
    require_own(path, "`dorb report`", _is_page)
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
        plots[folder / f"{stem}.{kind}"] = render(chart, kind)
    return plots


def _is_page(content: bytes) -> bool:
    return _PAGE_TITLE in content.partition(b"</head>")[0]


def _is_plot(content: bytes) -> bool:
    if content.startswith(b"%PDF"):
        return all(sign in content for sign in _PDF_SIGNS) and b"/CreationDate" not in content
    return bool(_PNG_START.match(content))


def _all_charts(runs: Sequence[Run], metrics: Mapping[str, Style]) -> Iterator[charts.Chart]:
    if len(runs) > 1:
        yield from charts.comparison_charts(runs, metrics)
    for run in runs:
        for chart in (
            *charts.validation_charts(run, metrics),
            *charts.schedule_charts(run, metrics),
            *charts.time_charts(run),
        ):
            yield replace(chart, name=f"{run.name}-{chart.name}") if len(runs) > 1 else chart
