"""Tells what a file of outputs or references is, so that only sentences are scored as sentences."""

import re
from collections.abc import Sequence
from pathlib import Path

from dorb_fairseq.corpora import table_files, text_or_table
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import is_generate_log
from dorb_fairseq.evaluation.table_texts import USUAL_NAMES, Side, is_name, read_table
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, content_suffix, read_lines, read_start

_TEXT_NAMES = "|".join([*USUAL_NAMES["--hyp-column"], *USUAL_NAMES["--ref-column"]])
_TEXT_KEY = re.compile(rf'"({_TEXT_NAMES})"\s*:')
_COCO = re.compile(r'\{.*"(images|annotations)"\s*:\s*\[|\[(?=.*"image_id").*"caption"', re.DOTALL)
_HEADER = re.compile(rf'([\w"]*[,;|\t])*"?({_TEXT_NAMES})_?\d*"?([,;|\t][\w"]*)*')
_ROW = re.compile(r"""[^\t]*\S\t|\d+ ?[,;|](?!\d)|".*"[,;]".*"$|\{'.*\}$""")
_LEADING_SCORE = re.compile(r"-\d+\.\d+(e-?\d+)?\t")


def is_coco(path: Path, side: Side) -> bool:
    if content_suffix(path) != ".json" or side.columns:
        return False
    start = read_start(path, side.layout.encoding)
    return bool(_COCO.match(start)) and not _TEXT_KEY.search(start)


def read_lines_or_table(path: Path, side: Side) -> list[str] | dict[str, Example]:
    """The lines of a log or of plain text, or the rows of a table."""
    encoding = side.layout.encoding
    if splits := table_files.saved_splits(path):
        raise DorbError(f"{path} holds several splits: give one, such as {max(splits.values())}")
    if table_files.is_table(path) and content_suffix(path) not in (".csv", ".tsv"):
        return read_table(path, side)
    lines = list(read_lines(path, encoding, allow_cr=table_files.is_table(path)))
    if side.is_plain or is_generate_log(lines):
        return lines
    if any(line.lstrip().lower().startswith("<seg ") for line in lines):
        raise DorbError(
            f"{path} is WMT SGML or XML: give outputs as plain lines, and references as --data "
            "from `dorb prepare parallel`"
        )
    if sum(bool(_LEADING_SCORE.match(line)) for line in lines) > len(lines) / 2:
        raise DorbError(f"{path} has model scores before its outputs: give the whole log")
    return read_table(path, side) if _is_table(path, lines, side) else lines


def require_encoding(path: Path, encoding: str) -> None:
    """A legacy encoding decodes any bytes, so UTF-8 would be garbled without an error."""
    start = read_start(path)[:-1] if encoding != UTF8 else ""  # the last character may be cut
    if not start.isascii() and "\ufffd" not in start:
        raise DorbError(
            f"{path} is UTF-8, not {encoding}: where the sides differ, give the references' "
            "encoding as --encoding and the outputs' as --hyp-encoding, or save all as UTF-8"
        )


def _is_table(path: Path, lines: Sequence[str], side: Side) -> bool:
    rows = [line for line in lines if line.strip()][: text_or_table.LINES_TO_TELL]
    if not rows:
        return False
    is_named = table_files.is_table(path)
    return (
        text_or_table.holds_table(path, side.layout.encoding, rows)
        or sum(bool(_ROW.match(row)) for row in rows) > max(len(rows) / 2, 1)
        or any(_HEADER.fullmatch(row) and not row.isalpha() for row in rows[:5])
        or rows[0].strip() in (*side.columns, *USUAL_NAMES[side.flag])
        or (is_named and is_name(rows[0], rows[1:]))
    )
