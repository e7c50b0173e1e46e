"""`dorb report`: one HTML page about one or more training runs."""

import argparse
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.options import add_command
from dorb_fairseq.errors import DorbError


def add_parser(commands: Any) -> None:
    parser = add_command(
        commands, "report", _report, "show what training did, as one self-contained HTML page"
    )
    parser.add_argument(
        "save_dirs",
        type=Path,
        nargs="+",
        metavar="SAVE_DIR",
        help="the --save-dir of a run or the --out of `dorb tune`, finished or not; "
        "several are shown side by side",
    )
    parser.add_argument(
        "--out",
        type=_page,
        metavar="FILE.html",
        help="the page to write (default: report.html in the first SAVE_DIR)",
    )
    parser.add_argument("--plots", type=Path, metavar="DIR", help="also write each plot to a file")
    parser.add_argument("--plot-format", choices=("png", "pdf"), help="for --plots (default: png)")


def _page(text: str) -> Path:
    if Path(text).suffix.lower() not in (".html", ".htm"):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in .html")
    return Path(text)


def _report(args: argparse.Namespace) -> None:
    if args.plot_format and not args.plots:
        raise DorbError("--plot-format has no effect without --plots DIR")

    from dorb_fairseq.outcome import OUTCOME_FILE
    from dorb_fairseq.report.alerts import find_alerts, pending_checks
    from dorb_fairseq.report.page import render_page, render_plots, write_report
    from dorb_fairseq.report.run import load_runs
    from dorb_fairseq.report.styles import metric_styles
    from dorb_fairseq.report.tuning import read_tuning, runs_in, write_tuning_report

    out, first = args.out or args.save_dirs[0] / "report.html", args.save_dirs[0]
    is_tuned = (first / OUTCOME_FILE).is_file()
    if args.save_dirs == [first] and is_tuned and not args.plots:  # its runs may be deleted
        write_tuning_report(first, out)
        print(f"Wrote {out}")
        return
    runs = load_runs([run for folder in args.save_dirs for run in runs_in(folder) or [folder]])
    metrics = metric_styles(runs)
    alerts = {run: find_alerts(run, metrics) for run in runs}
    plots = render_plots(runs, metrics, args.plots, args.plot_format or "png") if args.plots else {}
    tuning = read_tuning(first) if is_tuned else None
    write_report(out, render_page(runs, metrics, alerts, tuning), plots)
    for run in runs:
        if verdict := run.progress.verdict:
            print(f"{run.name}:", "\n".join(verdict.lines()))
        if not run.rounds:
            print(f"{run.name}: no round has finished yet")
        for alert in alerts[run]:
            print(f"Warning for {run.name}: {alert.title}. {alert.finding} {alert.advice}")
        if run.rounds and (pending := pending_checks(run)):
            print(f"Not checked yet in {run.name}: {', '.join(pending)}.")
    if args.plots:
        print(f"Wrote {len(plots)} plots to {args.plots}")
    print(f"Wrote {out}")
