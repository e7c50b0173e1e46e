"""Tells a table from a file with a text on each line, which it would pass for."""

import re
from collections.abc import Sequence
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import content_suffix, read_start

LINES_TO_TELL = 50

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".xlsx", ".xls")
_MARKS = {".csv": re.compile(r'[,;\t"]'), ".tsv": re.compile(r"\t")}
_START = re.compile(r'(PAR1|PK\x03\x04|ARROW1).*\0|\[\s*\{\s*"|[\[{]\n[\s\[]*"', re.DOTALL)
_JSON_ROW = re.compile(r'\{\s*"[^"]*"\s*:.*\}|\[\s*".*"\s*\]')
_HEADER = re.compile(r'[\w ."-]*(([,;])"?[A-Za-z_][\w ."-]*)+', re.ASCII)


def is_table(path: Path, encoding: str, lines: Sequence[str] = ()) -> bool:
    """By its name, or by its first lines, which for a pipe must be given."""
    if path.is_dir() or content_suffix(path) in _SUFFIXES:
        return True
    start = "\n".join(lines) or read_start(path, encoding).replace("\r", "\n")
    rows = list(filter(None, map(str.strip, start.split("\n", LINES_TO_TELL)[:LINES_TO_TELL])))
    if not rows:
        return False
    if mark := _MARKS.get(content_suffix(path)):
        return bool(mark.search(start))

    def in_most_rows(found: int) -> bool:  # a text may have the odd tab or brace
        return found >= 0.8 * len(rows)

    if _START.match(start) or in_most_rows(sum(bool(_JSON_ROW.fullmatch(row)) for row in rows)):
        return True
    # Any sentence may hold a comma, so a comma counts only under a header with no space after it.
    header = _HEADER.fullmatch(rows[0])
    separator = header[2] if header else "\t"
    return len(rows) > 1 and in_most_rows(sum(separator in row for row in rows))


def table_error(path: Path, lang: str) -> DorbError:
    return DorbError(
        f"{path} is a table, not a text on each line: with both sides in one file, run `dorb "
        f"prepare table --train {path} --source-column NAME --target-column NAME --lang {lang}`"
    )
