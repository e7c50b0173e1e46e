"""Tells a table from a file with a text on each line, which it would pass for."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from dorb_fairseq.corpora.table_files import is_table
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import content_suffix, read_start

LINES_TO_TELL = 50

_ARCHIVES = (".tar", ".tgz", ".zip")
_MARKS = {".csv": re.compile(r'[,;\t"]'), ".tsv": re.compile(r"\t")}
_START = re.compile(r'(PAR1|PK\x03\x04|ARROW1).*\0|\[\s*\{\s*"|[\[{]\n[\s\[]*"', re.DOTALL)
_JSON_ROW = re.compile(r'\{\s*"[^"]*"\s*:.*\}|\[\s*".*"\s*\]')
_HEADER = re.compile(r'[\w ."-]*(([,;])"?[A-Za-z_][\w ."-]*)+', re.ASCII)


def holds_table(path: Path, encoding: str, lines: Sequence[str] = ()) -> bool:
    """By its name, or by its first lines, which for a pipe must be given."""
    if content_suffix(path) in _ARCHIVES:
        raise DorbError(f"{path} is an archive: unpack it")
    start = "\n".join(lines) or read_start(path, encoding).replace("\r", "\n")
    rows = list(filter(None, map(str.strip, start.split("\n", LINES_TO_TELL)[:LINES_TO_TELL])))
    if is_table(path) or not rows:
        mark = _MARKS.get(content_suffix(path))  # one column without quotes is also text
        return bool(mark.search(start)) if mark else is_table(path)

    def in_most_rows(test: Callable[[str], object]) -> bool:  # a text may have the odd tab or brace
        return len(list(filter(test, rows))) >= 0.8 * len(rows)

    if _START.match(start) or in_most_rows(_JSON_ROW.fullmatch):
        return True
    # Sentences hold commas too, but with a space after them.
    header = _HEADER.fullmatch(rows[0])
    separator = re.compile(rf"{header[2]}(?! )" if header else "\t")
    return len(rows) > 1 and in_most_rows(separator.search)


def table_error(path: Path, lang: str, problem: str = "") -> DorbError:
    return DorbError(
        f"{problem or f'{path} is a table, not a text on each line'}: with both sides in one file, "
        f"run `dorb prepare table --train {path} --source-column NAME --target-column NAME "
        f"--lang {lang}`"
    )
