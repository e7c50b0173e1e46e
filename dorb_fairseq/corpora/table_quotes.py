"""Tells the two kinds of TSV apart. Spreadsheets quote fields as in CSV; other programs do not."""

import logging
from collections.abc import Iterable
from pathlib import Path

from dorb_fairseq.errors import DorbError

logger = logging.getLogger(__name__)

_ADVICE = "save the table as CSV or JSON Lines"


def is_quoted(path: Path, lines: Iterable[tuple[int, str]], width: int) -> bool:
    """Whether quotes around a field are markup, given the numbered lines below the header."""
    seen = _survey(lines, width)
    if "opened" not in seen:
        return False
    for_quoting = seen.get("ragged") or seen.get("doubled")
    if for_quoting and "stray" in seen:
        raise DorbError(
            f"{path}, line {seen['stray']} has a quotation mark that is unclosed or not doubled, "
            f"yet line {for_quoting} does not read as unquoted TSV: mend it, or {_ADVICE}"
        )
    if for_quoting or "stray" in seen:
        return bool(for_quoting)
    if "spanning" in seen:
        raise DorbError(
            f"{path}, line {seen['spanning']} has a quotation mark that either is text, "
            f"or opens a field of several lines: {_ADVICE}"
        )
    # Only the marks around whole fields are at stake. Excel adds them to each field with a comma.
    like_excel = "unlike Excel" not in seen
    logger.warning(
        "%s, line %d: quotation marks around a whole field are %s; if that is wrong, %s",
        *(path, seen["opened"], "removed" if like_excel else "kept as text", _ADVICE),
    )
    return like_excel


def _survey(lines: Iterable[tuple[int, str]], width: int) -> dict[str, int]:
    """The first line that shows each sign, following the quoted reading beside the plain one."""
    seen: dict[str, int] = {}
    open_since = 0  # the line on which the unfinished quoted field began
    row_start, fields, spans = 0, 0, False  # of the current row, in the quoted reading
    for number, line in lines:
        cells = line.split("\t")
        if not open_since:
            row_start, fields, spans = number, 0, False
        if '"' in line and (len(cells) < width or "".join(cells[width:]).strip()):
            seen.setdefault("ragged", number)
        for cell in map(str.strip, cells):
            start, open_since = open_since, 0
            if start or cell.startswith('"'):
                inner = cell if start else cell[1:]
                _, closed, after = inner.replace('""', "").partition('"')
                seen.setdefault("opened", number)
                if not closed:
                    open_since, spans = start or number, True
                    seen.setdefault("spanning", number)
                elif after:
                    seen.setdefault("stray", start or number)
                elif not start and '""' in inner:
                    seen.setdefault("doubled", number)
                elif "," not in inner and inner != '"':
                    seen.setdefault("unlike Excel", number)
            elif '"' in cell:
                seen.setdefault("stray", number)
            elif "," in cell:
                seen.setdefault("unlike Excel", number)
            fields += not open_since
        if spans and not open_since and fields < width:
            seen.setdefault("stray", row_start)
    if open_since:
        seen.setdefault("stray", open_since)
    return seen
