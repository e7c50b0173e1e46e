"""`dorb tune`."""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dorb_fairseq.cli.options import (
    add_decoding,
    add_encoding,
    add_paths,
    count,
    decoding_of,
    language,
    number,
    whole_number,
)
from dorb_fairseq.cli.prepare.table import add_table_options
from dorb_fairseq.errors import DorbError

if TYPE_CHECKING:
    from dorb_fairseq.outcome import Outcome
    from dorb_fairseq.tuning.settings import Flags

_SUMMARY = "from a model and a table to a better model, with the evidence"
_PATHS = ("train", "valid", "test", "data", "out")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "tune",
        help=_SUMMARY,
        description=f"{_SUMMARY}. A YAML file before the flags may hold any of them. "
        "Other flags go to fairseq-train.",
        allow_abbrev=False,
    )
    parser.set_defaults(run=_print)
    add = parser.add_argument
    add("--model", required=True, help="a hub name, a Hugging Face folder or a fairseq checkpoint")
    data = parser.add_mutually_exclusive_group(required=True)
    add_paths(data, "--train", help="a table of inputs, with any references")
    data.add_argument("--data", type=Path, metavar="DIR", help="a prepared folder, or a data-bin")
    add("--rewards", required=True, metavar="A,B", help="the metrics to raise")
    add("--keep", metavar="C,D", help="those that must not fall, each with any :floor=start-1")
    add("--out", type=Path, required=True, metavar="DIR", help="folder to create, or to go on in")
    add("--minutes", type=number(0.01, 1e5), default=20, metavar="N", help="in all (default: 20)")
    add("--control", action="store_true", help="also train by cross-entropy alone, for as long")
    add("--lang", type=language, help="language of the outputs (default: the data's, or en)")
    add(
        "--seed", type=whole_number(0), default=1, metavar="N", help="of the split and the training"
    )
    add_decoding(parser, "decoding (default: as the model was judged or saved)")

    table = parser.add_argument_group("with --train, as for `dorb prepare table`")
    add_paths(table, "--valid", help="chooses the model")
    add_paths(table, "--test", help="gives the verdict")
    table.add_argument("--prefix", help="text before each input: 'summarize:'")
    table.add_argument("--max-length", type=count, metavar="N", help="most tokens of a text")
    add_encoding(table)
    add_table_options(table)
    own = {action.dest for action in parser._actions}
    of_tables = {"train", *(action.dest for action in table._group_actions)}
    parse = parser.parse_known_args

    def parse_all(words: Sequence[str], namespace: Any = None) -> tuple[Any, list[str]]:
        from dorb_fairseq.tuning.settings import to_words

        try:
            given = _read_flags(list(words))
        except DorbError as error:
            parser.error(str(error))
        args, rest = parse(to_words({x: y for x, y in given.items() if x in own}), namespace)
        args.given, args.prepare = given, {x: y for x, y in given.items() if x in of_tables}
        args.training = {name: values for name, values in given.items() if name not in own}
        return args, rest

    vars(parser)["parse_known_args"] = parse_all


def outcome_of(args: argparse.Namespace) -> tuple["Outcome", Path]:
    began = time.monotonic()
    from dorb_fairseq.tuning.job import Job

    job = Job(
        model=args.given["model"][0],
        data=args.data,
        prepare=args.prepare,
        rewards=args.rewards,
        keep=args.keep,
        lang=args.lang,
        decoding=decoding_of(args),
        seed=args.seed,
        minutes=args.minutes,
        has_control=args.control,
        training=args.training,
        out=args.out,
        given=args.given,
    )
    from dorb_fairseq.tuning.tuner import tune  # slow to import, so after the flags are checked

    return tune(job, began)


def _print(args: argparse.Namespace) -> None:
    from tabulate import tabulate

    outcome, model = outcome_of(args)
    headings, *rows = outcome.table
    alignment = ["left", *["right"] * (len(headings) - 1)]
    table = tabulate(rows, headings, disable_numparse=True, colalign=alignment)
    sys.stderr.flush()
    print(outcome.headline, "", table, "", *outcome.findings, sep="\n")
    print(f"The model is {model}, and {args.out / 'report.html'} shows what changed.")


def _read_flags(words: list[str]) -> "Flags":
    """Paths are made absolute, so that the saved flags repeat the run from any folder."""
    from dorb_fairseq.tuning.settings import from_words, read_yaml

    has_file = bool(words) and not words[0].startswith("-")
    flags = (read_yaml(Path(words[0])) if has_file else {}) | from_words(words[has_file:])
    is_local = any(Path(name).expanduser().exists() for name in flags.get("model", []))
    for name in flags.keys() & {*_PATHS, *["model"] * is_local}:
        flags[name] = [str(Path(text).expanduser().resolve()) for text in flags[name]]
    return flags
