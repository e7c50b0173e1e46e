"""Options and kinds of value that several commands take."""

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dorb_fairseq.corpora.table_rows import Layout
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import UTF8, text_encoding
from dorb_fairseq.flags import flag_name

Run = Callable[[argparse.Namespace], None]


def add_command(commands: Any, name: str, run: Run | None, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    return parser


def add_paths(parser: Any, flag: str, metavar: str = "PATH", **options: Any) -> None:
    parser.add_argument(flag, type=Path, nargs="+", action="extend", metavar=metavar, **options)


def add_lang(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lang", type=language, default="en", help="language of the texts (default: en)"
    )


def add_encoding(parser: Any, of: str = "the text files") -> None:
    parser.add_argument(
        "--encoding",
        type=encoding,
        default=UTF8,
        metavar="NAME",
        help=f"of {of}, such as cp1252 or utf-16 (default: utf-8)",
    )


def add_layout(parser: Any) -> None:
    """With `add_encoding`, the options that `layout_of` reads."""
    parser.add_argument(
        "--columns",
        type=lambda names: [name.strip() for name in names.split(",")],
        default=(),
        metavar="A,B",
        help="names for the columns of a table that has no header",
    )
    parser.add_argument(
        "--quotes",
        choices=("markup", "text"),
        help="what quotation marks are (default: markup in CSV; in TSV, as the file shows)",
    )
    parser.add_argument("--sheet", metavar="NAME", help="of a workbook that has several tables")


def add_decoding(parser: argparse.ArgumentParser, title: str) -> None:
    """Those of `fairseq-generate`. Left out, each is None."""
    group = parser.add_argument_group(title)
    for name, (kind, help) in _DECODING.items():
        group.add_argument(flag_name(name), type=kind, metavar="N", help=help)


def decoding_of(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of a `Beam` that were given."""
    return {name: vars(args)[name] for name in _DECODING if vars(args)[name] is not None}


def layout_of(args: argparse.Namespace) -> Layout:
    return Layout(args.encoding, args.columns, args.quotes, args.sheet)


def language(code: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]*", code):
        raise argparse.ArgumentTypeError(f"{code!r} is not a language code such as en or zh")
    return code.lower()


def encoding(name: str) -> str:
    try:
        return text_encoding(name)
    except DorbError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def whole_number(lowest: int, highest: float = math.inf) -> Callable[[str], int]:
    span = f"of {lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"

    def parse(text: str) -> int:
        if not (text.isdecimal() and lowest <= int(text) <= highest):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {span}")
        return int(text)

    return parse


def number(lowest: float, highest: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if lowest <= float(text) <= highest:
                return float(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {lowest:g} to {highest:g}")

    return parse


count = whole_number(1, 1_000_000)

_DECODING = {
    "beam": (whole_number(1, 1000), "beams; 1 is greedy"),
    "lenpen": (number(-100, 100), "the length penalty: higher favours longer outputs"),
    "min_len": (whole_number(0, 10_000), "the fewest tokens of an output"),
    "max_len_b": (whole_number(1, 10_000), "the most tokens of an output"),
    "no_repeat_ngram_size": (whole_number(0, 100), "no n-gram of this size comes twice"),
}


def add_count(parser: Any, flag: str, default: int, help: str = "", kind: Any = count) -> None:
    help = f"{help} (default: {default})".lstrip()
    parser.add_argument(flag, type=kind, default=default, metavar="N", help=help)
