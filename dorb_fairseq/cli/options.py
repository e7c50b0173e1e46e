"""Options and kinds of value that several commands take."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dorb_fairseq.corpora.table_rows import Layout
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import UTF8, text_encoding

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


def add_encoding(parser: argparse.ArgumentParser, of: str = "the text files") -> None:
    parser.add_argument(
        "--encoding",
        type=encoding,
        default=UTF8,
        metavar="NAME",
        help=f"of {of}, such as cp1252 or utf-16 (default: utf-8)",
    )


def add_layout(parser: argparse.ArgumentParser) -> None:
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


count = whole_number(1, 1_000_000)


def add_count(parser: Any, flag: str, default: int, help: str = "", kind: Any = count) -> None:
    help = f"{help} (default: {default})".lstrip()
    parser.add_argument(flag, type=kind, default=default, metavar="N", help=help)
