"""Turns a chart into SVG for the page, or into PNG or PDF for a paper."""

import io
import logging
import warnings
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from dorb_fairseq.report.charts import Chart

logger = logging.getLogger(__name__)

_INCHES = (3.4, 2.4)  # one column of a two-column paper
# A character comes from the first of these that is installed and has it.
_FONTS = (
    "Arial", "Liberation Sans", "DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP",
    "WenQuanYi Zen Hei", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS",
)  # fmt: skip
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "font.size": 8.5,
    "lines.linewidth": 1.6,
    "axes.edgecolor": "#9aa1ac",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.xmargin": 0.015,
    "axes.ymargin": 0.08,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8eaee",
    "xtick.color": "#9aa1ac",
    "xtick.labelcolor": "#333a45",
    "ytick.labelcolor": "#333a45",
    "ytick.left": False,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.3,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.4,
    "figure.constrained_layout.hspace": 0,
    "figure.constrained_layout.h_pad": 0.03,
    "figure.constrained_layout.w_pad": 0.07,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "dorb",
}
# With the fixed salt above, the same run gives the same bytes.
_NO_DATE: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def render(chart: Chart, kind: str) -> bytes:
    image = io.BytesIO()
    # "default" sets aside the user's matplotlibrc, which may send text through LaTeX.
    style: Any = ["default", _STYLE, {"font.family": _installed_fonts()}]
    with matplotlib.style.context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure(_INCHES, layout="constrained")
        chart.draw(figure)
        figure.savefig(image, format=kind, metadata=_NO_DATE.get(kind))
    if kind != "svg" and any("missing from" in str(warning.message) for warning in caught):
        logger.warning("no known font has every character of the plot %s", chart.name)
    return image.getvalue()


@cache
def _installed_fonts() -> list[str]:
    installed = set(fontManager.get_font_names())
    return [*(font for font in _FONTS if font in installed), "sans-serif"]
