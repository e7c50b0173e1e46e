"""Draws the pages of results from the files in studies/results/. A test keeps them alike."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from dorb_fairseq.evaluation.formatting import round_p_value
from dorb_fairseq.files import write_whole
from studies import stored, verdicts
from studies.catalog import STUDIES
from studies.design import START, PaperStudy, Study, TimedStudy
from studies.stored import Record
from studies.timed import EARLY_ROUND, at_best_penalty

PAGES = (Path(__file__).parents[1] / "docs/results.md", stored.RESULTS / "README.md")
_SLOT = re.compile(r"(<!-- (\w+) of ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TEST_HEADINGS = ("Difference (95% interval)", "p")
_NOTHING = "No results are stored yet."
_OTHER_BASELINE = "† Tested against another run of the baseline than the one shown."
_AGAINST_START = "‡ Its difference and stars are from the start, MLE."


def filled(page: str) -> str:
    """Rewrites what stands between `<!-- scores of NAME -->` and `<!-- end -->`, and the like."""

    def fill(slot: re.Match[str]) -> str:
        opening, kind, name, closing = slot.groups()
        return f"{opening}\n{draw(kind, name)}\n\n{closing}"

    return _SLOT.sub(fill, page)


def draw(kind: str, name: str) -> str:
    if kind == "verdicts":
        return _markdown(verdicts.HEADINGS, verdicts.lines(name))
    study, record = STUDIES[name], stored.load(name)
    kinds = _TIMED_KINDS if isinstance(study, TimedStudy) else _KINDS
    return kinds[kind](study, record) if record["rows"] else _NOTHING


def scores(study: Study, record: Record) -> str:
    """A star marks a score that differs from the baseline's with p of 0.05 or less."""
    if "test" not in record:
        return _NOTHING
    metrics = list(study.columns)
    leads, others = metrics[: study.intervals], metrics[study.intervals :]
    is_timed = isinstance(study, TimedStudy)
    time, time_heading = ("cpu_seconds", "CPU minutes") if is_timed else ("seconds", "Minutes")
    headings = ["Method", "Seeds"]
    headings += [x for lead in leads for x in (study.columns[lead], *_TEST_HEADINGS)]
    headings += [*(study.columns[metric] for metric in others), "Words", time_heading]
    results = {metric: record["test"]["metrics"][metric]["systems"] for metric in study.columns}
    baseline = results[leads[0]].get(study.baseline)
    lines, notes = [], set()
    for name, title in _titles(study).items():
        if not (result := results[leads[0]].get(name)):
            continue
        runs = record["rows"][name]["runs"]
        cells = [
            title,
            str(len(runs)),
            *(x for lead in leads for x in _tested(results[lead][name])),
        ]
        if result.get("against") or not _is_against(result, baseline):
            notes.add(note := _AGAINST_START if result.get("against") else _OTHER_BASELINE)
            cells[0] += f" {note[0]}"
        cells += [_starred(results[metric][name]) for metric in others]
        minutes = "" if name == START else f"{fmean(run[time] for run in runs) / 60:.1f}"
        lines.append([*cells, f"{fmean(run['words'] for run in runs):.1f}", minutes])
    return "\n\n".join([_markdown(headings, lines), *sorted(notes)])


def search(study: PaperStudy, record: Record) -> str:
    """The validation score at each rate, with the chosen one in bold, and then without a beam."""

    def judged(scores: Record) -> str:
        return f"{study.judge(scores):.2f}"

    start = record["rows"][START]
    lines = [["MLE", *[judged(start["valid"])] * len(study.rates), judged(start["greedy"])]]
    for method in study.methods:
        row, cells = record["rows"][method.name], [method.title]
        for rate in study.rates:
            score = judged(row["search"][f"{rate:g}"])
            cells.append(_bold(score, rate == row["rate"]))
        lines.append([*cells, judged(row["greedy"])])
    rates = [f"At {_rate(rate)}" for rate in study.rates]
    return _markdown(["Validation", *rates, "Greedy"], lines)


def arms(study: PaperStudy, record: Record) -> str:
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


def timed_search(study: TimedStudy, record: Record) -> str:
    """Each run's validation score at each penalty, and its metrics at the chosen one.

    Choices are in bold.
    """

    def penalties(run: Record) -> list[str]:
        chosen = at_best_penalty(run)
        judged = [_bold(f"{study.judge(x):.2f}", x is chosen) for x in run["valid"].values()]
        return [*judged, *(f"{chosen[metric]:.2f}" for metric in study.judged_on)]

    (start,) = record["rows"][START]["runs"]
    lines = [["MLE", "", "", "", *penalties(start), ""]]
    for method in study.methods:
        if not (row := record["rows"].get(method.name)):
            continue
        for rate, first in row["search"].items():
            is_chosen = float(rate) == row["rate"]
            for seed, run in enumerate(row["runs"] if is_chosen else [first], 1):
                update, is_average = run["kept"]["update"], run["kept"]["is_average"]
                kept = f"{'Average to' if is_average else 'Update'} {update:,}"
                cells = [method.title, _bold(_rate(float(rate)), is_chosen), str(seed)]
                cells += [kept if update else "The start", *penalties(run)]
                lines.append([*cells, f"{run['cpu_seconds'] / 60:.1f}"])
    headings = ["Validation", "Rate", "Seed", "Kept", *(f"Penalty {x}" for x in start["valid"])]
    headings += [study.columns.get(x) or study.columns[f"{x}_seen"] for x in study.judged_on]
    return _markdown([*headings, "CPU minutes"], lines)


def timed_arms(study: TimedStudy, record: Record) -> str:
    """Each arm's chance early and at the end, seed by seed."""
    chances = {
        (method.title, moment): [run[key] for run in row["runs"]]
        for method in study.methods
        for key, moment in (("early_chances", str(EARLY_ROUND)), ("last_chances", "Last"))
        if (row := record["rows"].get(method.name)) and key in row["runs"][0]
    }
    names = list(dict.fromkeys(arm for seeds in chances.values() for arm in seeds[0]))
    lines = [
        [*labels, *(", ".join(f"{x[arm]:.0%}" for x in seeds if arm in x) for arm in names)]
        for labels, seeds in chances.items()
    ]
    return _markdown(["Bandit", "Round", *(f"`{x}`" for x in names)], lines) if lines else _NOTHING


_Kinds = dict[str, Callable[[Any, Record], str]]
_KINDS: _Kinds = {"scores": scores, "search": search, "arms": arms}
_TIMED_KINDS: _Kinds = {"scores": scores, "search": timed_search, "arms": timed_arms}


def _is_against(result: Record, baseline: Record | None) -> bool:
    """A timed study's baseline may have been trained again since this row was tested."""
    mean = result["mean"] - (result["difference"] or 0)
    return baseline is not None and abs(mean - baseline["mean"]) < 1e-3


def _rate(rate: float) -> str:
    return re.sub(r"\.?0*e-0?", "e-", f"{rate:e}")


def _bold(text: str, is_bold: bool) -> str:
    return f"**{text}**" if is_bold else text


def _titles(study: Study) -> dict[str, str]:
    return {START: "MLE", **{method.name: method.title for method in study.methods}}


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
    for page in PAGES:
        write_whole(page, filled(page.read_text(encoding="utf-8")).encode())
