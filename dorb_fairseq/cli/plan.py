"""`dorb plan`: trains the planner that orders WebNLG's triples."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dorb_fairseq.cli.options import add_command, add_count, add_lang, add_paths, whole_number

if TYPE_CHECKING:
    from dorb_fairseq.planning.training import Epoch


def add_parser(commands: Any) -> None:
    parser = add_command(
        commands, "plan", _plan, "train the planner that orders WebNLG's triples, and measure it"
    )
    add_paths(parser, "--train", required=True, help="WebNLG XML files or folders to learn from")
    add_paths(
        parser, "--valid", required=True, help="validation data, which chooses the epoch to keep"
    )
    add_paths(parser, "--test", help="test data, only measured")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help="a new file, or a planner to replace",
    )
    add_lang(parser)
    add_count(parser, "--epochs", 12, "passes over the training data")
    add_count(parser, "--seed", 1, kind=whole_number(0, 2**32 - 1))


def _plan(args: argparse.Namespace) -> None:
    from tabulate import tabulate

    from dorb_fairseq.planning.training import run_job

    paths = {split: vars(args)[split] for split in ("train", "valid", "test") if vars(args)[split]}
    kept, rows = run_job(paths, args.lang, args.out, args.epochs, args.seed, _print_epoch)
    table = [(name, row.inputs, *(100 * share for share in row[1:])) for name, row in rows.items()]
    headers = ("order accuracy, %", "inputs", "planned", "given", "random")
    print(f"\n{tabulate(table, headers, floatfmt='.1f', intfmt=',')}\n")
    print(f"Saved the planner of epoch {kept.number} as {args.out}")


def _print_epoch(epoch: "Epoch") -> None:
    print(
        f"epoch {epoch.number}: loss {epoch.loss:.3f}, valid accuracy {epoch.accuracy:.1%}",
        flush=True,
    )
