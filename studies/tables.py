"""Draws the tables of docs/results.md from studies/results/. A test keeps the two alike."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from dorb_fairseq.evaluation.formatting import round_p_value
from dorb_fairseq.files import write_whole
from studies.catalog import STUDIES
from studies.conduct import Record
from studies.design import Study

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "docs/results.md"
_SLOT = re.compile(r"(<!-- (\w+) of ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str) -> str:
    """Rewrites what stands between `<!-- scores of NAME -->` and `<!-- end -->`, and the like."""

    def fill(slot: re.Match[str]) -> str:
        opening, kind, name, closing = slot.groups()
        record = json.loads((RESULTS / f"{name}.json").read_bytes())
        return f"{opening}\n{_KINDS[kind](STUDIES[name], record)}\n\n{closing}"

    return _SLOT.sub(fill, page)


def scores(study: Study, record: Record) -> str:
    """A star marks a score that differs from the first method's with p of 0.05 or less."""
    (lead, lead_heading), *others = study.columns.items()
    headings = ["Method", "Seeds", lead_heading, "Difference (95% interval)", "p"]
    headings += [*(heading for _, heading in others), "Words", "Minutes"]
    lines = []
    for name, title in _titles(study).items():
        results = {x: record["test"]["metrics"][x]["systems"][name] for x in study.columns}
        runs = record["rows"][name]["runs"]
        cells = [title, str(len(runs)), *_tested(results[lead])]
        cells += [_starred(results[metric]) for metric, _ in others]
        minutes = "" if name == "mle" else f"{fmean(run['seconds'] for run in runs) / 60:.1f}"
        lines.append([*cells, f"{fmean(run['words'] for run in runs):.1f}", minutes])
    return _markdown(headings, lines)


def search(study: Study, record: Record) -> str:
    """The validation score at each rate, with the chosen one in bold, and then without a beam."""

    def judged(scores: Record) -> str:
        return f"{study.judge(scores):.2f}"

    start = record["rows"]["mle"]
    lines = [["MLE", *[judged(start["valid"])] * len(study.rates), judged(start["greedy"])]]
    for method in study.methods:
        row, cells = record["rows"][method.name], [method.title]
        for rate in study.rates:
            score = judged(row["search"][f"{rate:g}"])
            cells.append(f"**{score}**" if rate == row["rate"] else score)
        lines.append([*cells, judged(row["greedy"])])
    rates = [f"At {rate:.0e}".replace("e-0", "e-") for rate in study.rates]
    return _markdown(["Validation", *rates, "Greedy"], lines)


def arms(study: Study, record: Record) -> str:
    """Each arm's share of a bandit's draws in the second half of training, seed by seed."""
    draws = {
        method.title: [run["later_draws"] for run in record["rows"][method.name]["runs"]]
        for method in study.methods
        if re.search(r"--reward-schedule [sh]m\b", method.flags)
    }
    names = list(next(iter(draws.values()))[0])
    lines = [
        [title, *(", ".join(f"{x[arm] / sum(x.values()):.0%}" for x in seeds) for arm in names)]
        for title, seeds in draws.items()
    ]
    return _markdown(["Bandit", *(f"`{arm}`" for arm in names)], lines)


_KINDS: dict[str, Callable[[Study, Record], str]] = {
    "scores": scores,
    "search": search,
    "arms": arms,
}


def _titles(study: Study) -> dict[str, str]:
    return {"mle": "MLE", **{method.name: method.title for method in study.methods}}


def _tested(result: dict[str, Any]) -> list[str]:
    score = f"{result['mean']:.2f}" + ("" if result["sd"] is None else f" ± {result['sd']:.2f}")
    if result["difference"] is None:
        return [score, "", ""]
    low, high = result["difference_interval"]
    p_value = round_p_value(result["p_value"])
    return [score, f"{result['difference']:+.2f} ({low:+.2f}, {high:+.2f})", f"{p_value:.3f}"]


def _starred(result: dict[str, Any]) -> str:
    differs = result["p_value"] is not None and result["p_value"] <= 0.05
    return f"{result['mean']:.2f}" + r"\*" * differs


def _markdown(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    alignment = ["left", *["right"] * (len(headings) - 1)]
    return tabulate(lines, headings, "pipe", disable_numparse=True, colalign=alignment)


if __name__ == "__main__":
    write_whole(PAGE, filled(PAGE.read_text(encoding="utf-8")).encode())
