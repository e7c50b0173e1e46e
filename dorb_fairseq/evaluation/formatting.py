"""Prints scores and comparisons as text, Markdown, LaTeX or JSON."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from tabulate import tabulate

from dorb_fairseq.evaluation.metrics import Measurement
from dorb_fairseq.evaluation.significance import Result

_HEADERS = ["metric", "system", "seeds", "mean", "sd", "95% CI", "difference", "95% CI", "p"]
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Comparison:
    baseline: str
    resamples: int
    seed: int
    signatures: Mapping[str, str]  # by metric
    results: Mapping[str, Mapping[str, Result]]  # by metric and system


def format_scores(measurements: Mapping[str, Measurement], as_json: bool) -> str:
    rows = [(name, m.scores()[0], m.signature) for name, m in measurements.items()]
    if as_json:
        return _json({name: {"score": score, "signature": sign} for name, score, sign in rows})
    return tabulate(rows, ["metric", "score", "signature"], floatfmt=".2f", disable_numparse=[0])


def format_comparison(comparison: Comparison, style: str) -> str:
    """`style` is text, markdown, latex or json."""
    if style == "json":
        metrics = {
            metric: {
                "signature": comparison.signatures[metric],
                "systems": {system: asdict(result) for system, result in results.items()},
            }
            for metric, results in comparison.results.items()
        }
        settings = {key: getattr(comparison, key) for key in ("baseline", "resamples", "seed")}
        return _json({**settings, "metrics": metrics})
    rows = [
        [metric, system, *_cells(result)]
        for metric, results in comparison.results.items()
        for system, result in results.items()
    ]
    notes = [
        f"Paired bootstrap against {comparison.baseline}: {comparison.resamples:,} resamples, "
        f"seed {comparison.seed}, two-sided p.",
        *(f"{metric}: {signature}" for metric, signature in comparison.signatures.items()),
    ]
    if style == "latex":
        # tabulate escapes all but the bar, which LaTeX's default font prints as a dash.
        table = _table(rows, "latex_booktabs").replace("|", r"\textbar{}")
        return "\n".join([table, *(f"% {note}" for note in notes)])
    if style == "markdown":
        table = _table([[*map(escape_markdown, row[:2]), *row[2:]] for row in rows], "pipe")
        return "\n".join([table, "", *(f"- {escape_markdown(note)}" for note in notes)])
    return "\n".join([_table(rows, "simple"), "", *notes])


def round_p_value(p_value: float) -> float:
    """To three places, and up, since a p-value is never 0."""
    return math.ceil(round(1000 * p_value, 6)) / 1000


def _cells(result: Result) -> list[str]:
    def show(template: str, value: object) -> str:
        return "" if value is None else template.format(value)

    p_value = result.p_value and round_p_value(result.p_value)
    return [
        str(len(result.scores)),
        show("{:.2f}", result.mean),
        show("{:.2f}", result.sd),
        show("[{0[0]:.2f}, {0[1]:.2f}]", result.interval),
        show("{:+.2f}", result.difference),
        show("[{0[0]:+.2f}, {0[1]:+.2f}]", result.difference_interval),
        show("{:.3f}", p_value),
    ]


def _table(rows: list[list[str]], layout: str) -> str:
    alignment = ["left", "left", *["right"] * (len(_HEADERS) - 2)]
    return tabulate(rows, _HEADERS, layout, disable_numparse=True, colalign=alignment)


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def _json(content: object) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False)
