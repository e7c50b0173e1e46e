"""Tells what a file of outputs or references is, so that only sentences are scored as sentences."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dorb_fairseq.corpora.table_files import is_table, saved_splits
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import is_generate_log
from dorb_fairseq.evaluation.table_texts import Side, read_table
from dorb_fairseq.example import Example
from dorb_fairseq.files import content_suffix, read_lines

_LINES_TO_TELL = 50
_LEADING_SCORE = re.compile(r"-\d+\.\d+(e-?\d+)?\t")
_SEPARATOR = re.compile(r"[,;|\t]")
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


def read_lines_or_table(path: Path, side: Side) -> list[str] | dict[str, Example]:
    """The lines of a log or of plain text, or the rows of a table."""
    if splits := saved_splits(path):
        raise DorbError(f"{path} holds several splits: give one, such as {max(splits.values())}")
    is_named = is_table(path)
    if is_named and content_suffix(path) not in (".csv", ".tsv"):
        return read_table(path, side)
    lines = list(read_lines(path, side.layout.encoding, allow_cr=is_named))
    rows = [line for line in lines if line.strip()][:_LINES_TO_TELL]
    if not rows or is_generate_log(lines):
        return lines
    if side.is_plain:  # which may be for the other side's sake
        return read_table(path, side) if is_named and _has_header(rows, side) else lines
    if any(line.lstrip().lower().startswith("<seg ") for line in lines):
        raise DorbError(
            f"{path} is WMT SGML or XML: give outputs as plain lines, and references as --data "
            "from `dorb prepare parallel`"
        )
    if sum(bool(_LEADING_SCORE.match(line)) for line in lines) > len(lines) / 2:
        raise DorbError(f"{path} has model scores before its outputs: give the whole log")
    try:
        if is_named or _has_header(rows, side) or _are_rows(rows):
            return read_table(path, side)
        if _most(map(_PYTHON.match, rows)):
            raise DorbError(f"{path} holds Python's dicts or lists: write each with json.dumps")
        if _are_quoted(rows):
            raise DorbError(f"{path} is quoted as CSV or JSON: end its name in .csv or .jsonl")
    except DorbError as error:
        raise DorbError(f"{error}. If its lines are the texts themselves, pass --plain") from error
    return lines


def _has_header(rows: Sequence[str], side: Side) -> bool:
    """A usual name alone on the first line may be an output of one word."""
    names = [name.strip('"') for name in _SEPARATOR.split(rows[0])]
    is_wide = len(names) > 1 and _most(map(_SEPARATOR.search, rows))
    return bool(side.columns or is_wide) and any(map(side.is_text_column, names))


def _are_rows(rows: Sequence[str]) -> bool:
    if rows[0] in ("[", "{") or _most(map(_JSON.match, rows)):
        return True
    is_numbered = any(
        _most(re.match(rf"{number}[,;] \D", row) for number, row in enumerate(rows, first))
        for first in (-1, 0, 1)  # under any header
    )
    return len(rows) > 1 and (is_numbered or _most(map(_CELLS.match, rows)))


def _are_quoted(rows: Sequence[str]) -> bool:
    """As programs save one column. Dialogue has no escapes, and commas outside its quotes too."""
    quoted = [row[1:-1] for row in rows if row[0] == row[-1] == '"']
    if len(quoted) < sum("," in row or '"' in row for row in rows):
        return False
    is_for_commas = 10 <= len(quoted) < len(rows) and all("," in text for text in quoted if text)
    return is_for_commas or any(map(_ESCAPED.search, quoted))


def _most(findings: Iterable[object]) -> bool:
    """A text may have the odd tab or brace."""
    found = list(map(bool, findings))
    return sum(found) >= 0.75 * len(found)
