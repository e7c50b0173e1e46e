"""Tells a table from a file with a text on each line.

`holds_table` is for corpora. Scoring asks the `are_*` functions, which suspect more kinds of row,
since its user can overrule them with --plain.
"""

import re
from collections.abc import Iterable, Sequence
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
_JSON = re.compile(r'[\[{]+\s*".*[\]}],?\s*$')
_PYTHON = re.compile(r"[\[{]+'.*[\]}]$")
# Prose has a space after its commas, and a number may have one inside.
_CELLS = re.compile(
    r"""\S[^\t]*\t+\S | \d+\t | \d+\ \|\|\|\s
      | (?=[\w.\#-]*\d) [\w.\#-]+ [,;|] (?![\d\s])  # after an id
      | "[^"]*"[,;]".*"$""",
    re.VERBOSE | re.ASCII,
)
_ESCAPED = re.compile(r'""|\\"|\\u[0-9a-f]{4}')


def holds_table(path: Path, encoding: str, lines: Sequence[str] = ()) -> bool:
    """By its name, or by its first lines, which for a pipe must be given."""
    if content_suffix(path) in _ARCHIVES:
        raise DorbError(f"{path} is an archive: unpack it")
    start = "\n".join(lines) or read_start(path, encoding).replace("\r", "\n")
    rows = list(filter(None, map(str.strip, start.split("\n", LINES_TO_TELL)[:LINES_TO_TELL])))
    if is_table(path) or not rows:
        mark = _MARKS.get(content_suffix(path))  # one column without quotes is also text
        return bool(mark.search(start)) if mark else is_table(path)
    if _START.match(start) or in_most_rows(map(_JSON_ROW.fullmatch, rows), 0.8):
        return True
    # Sentences hold commas too, but with a space after them.
    header = _HEADER.fullmatch(rows[0])
    separator = re.compile(rf"{header[2]}(?! )" if header else "\t")
    return len(rows) > 1 and in_most_rows(map(separator.search, rows), 0.8)


def are_rows(rows: Sequence[str]) -> bool:
    """Whether lines without a header are rows: JSON, cells, or texts after their numbers."""
    if rows[0] in ("[", "{") or in_most_rows(map(_JSON.match, rows)):
        return True
    is_numbered = any(
        in_most_rows(re.match(rf"{number}[,;] \D", row) for number, row in enumerate(rows, first))
        for first in (-1, 0, 1)  # under any header
    )
    return len(rows) > 1 and (is_numbered or in_most_rows(map(_CELLS.match, rows)))


def are_quoted(rows: Sequence[str]) -> bool:
    """Whether they are one column saved as CSV or JSON, and not dialogue in quotation marks."""
    quoted = [row[1:-1] for row in rows if row[0] == row[-1] == '"']
    if len(quoted) < sum("," in row or '"' in row for row in rows):
        return False
    is_for_commas = 10 <= len(quoted) < len(rows) and all("," in text for text in quoted if text)
    return is_for_commas or any(map(_ESCAPED.search, quoted))


def are_python(rows: Sequence[str]) -> bool:
    """Whether they are dicts or lists as `print` writes them."""
    return in_most_rows(map(_PYTHON.match, rows))


def in_most_rows(findings: Iterable[object], share: float = 0.75) -> bool:
    """Not in all of them, or in any: a text may have the odd tab or brace."""
    found = list(map(bool, findings))
    return sum(found) >= share * len(found)


def table_error(path: Path, lang: str, problem: str = "") -> DorbError:
    return DorbError(
        f"{problem or f'{path} is a table, not a text on each line'}: with both sides in one file, "
        f"run `dorb prepare table --train {path} --source-column NAME --target-column NAME "
        f"--lang {lang}`"
    )
