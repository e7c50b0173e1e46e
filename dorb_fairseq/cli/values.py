"""Options and kinds of value that several commands take."""

import argparse
import re
from typing import Any


def add_lang(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lang", type=language, default="en", help="language of the texts (default: en)"
    )


def add_count(parser: Any, flag: str, default: int, help: str) -> None:
    parser.add_argument(
        flag, type=count, default=default, metavar="N", help=f"{help} (default: {default})"
    )


def language(code: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]*", code):
        raise argparse.ArgumentTypeError(f"{code!r} is not a language code such as en or zh")
    return code.lower()


def count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 1_000_000):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1000000")
    return int(text)
