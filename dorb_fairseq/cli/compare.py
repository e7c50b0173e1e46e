"""`dorb compare`: systems against a baseline, with paired bootstrap tests."""

import argparse
import re
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.options import add_command, whole_number
from dorb_fairseq.cli.score import add_scoring_arguments, measure_files
from dorb_fairseq.errors import DorbError

_SYSTEM = "NAME=FILE[,FILE...]"


def add_parser(commands: Any) -> None:
    parser = add_command(
        commands, "compare", "compare systems with a baseline, and test the differences"
    )
    parser.add_argument(
        "--baseline",
        type=_system,
        required=True,
        metavar=_SYSTEM,
        help="a name, and a file of outputs for each seed",
    )
    parser.add_argument(
        "--system",
        type=_system,
        required=True,
        nargs="+",
        action="extend",
        metavar=_SYSTEM,
        help="the same for each other system",
    )
    add_scoring_arguments(parser)
    parser.add_argument(
        "--format", type=str.lower, choices=["text", "markdown", "latex", "json"], default="text"
    )
    parser.add_argument(
        "--resamples",
        type=whole_number(100),
        default=1000,
        metavar="N",
        help="(default: %(default)s)",
    )
    parser.add_argument(
        "--seed", type=whole_number(0), default=1, help="of the resampling (default: %(default)s)"
    )
    parser.set_defaults(run=_compare)


def _system(text: str) -> tuple[str, list[Path]]:
    # Names and folders such as `lr=1e-5` hold the sign too, so the files decide where to split.
    readings = [
        (
            " ".join(text[: sign.start()].split()),
            [
                Path(file.strip()).expanduser()
                for file in text[sign.end() :].split(",")
                if file.strip()
            ],
        )
        for sign in re.finditer("=", text)
    ]
    readings = [(name, paths) for name, paths in readings if name and paths]
    if not readings:
        raise argparse.ArgumentTypeError(f"write {text!r} as {_SYSTEM}")
    return next((r for r in readings if all(map(Path.exists, r[1]))), readings[0])


def _compare(args: argparse.Namespace) -> None:
    from dorb_fairseq.evaluation.formatting import Comparison, format_comparison
    from dorb_fairseq.evaluation.significance import compare_systems

    systems: dict[str, list[Path]] = {}
    for name, paths in [args.baseline, *args.system]:
        if name in systems:
            raise DorbError(f"two systems are called {name}; give seeds as {name}=FILE,FILE")
        if len({path.resolve() for path in paths}) < len(paths):
            raise DorbError(f"{name} lists a file twice, and each must come from its own seed")
        systems[name] = paths
    measurements = measure_files([path for paths in systems.values() for path in paths], args)
    seeds = {name: len(paths) for name, paths in systems.items()}
    comparison = Comparison(
        args.baseline[0],
        args.resamples,
        args.seed,
        {metric: measurement.signature for metric, measurement in measurements.items()},
        {
            metric: compare_systems(measurement, seeds, args.resamples, args.seed)
            for metric, measurement in measurements.items()
        },
    )
    print(format_comparison(comparison, args.format))
