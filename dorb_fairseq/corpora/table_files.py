"""What the readers of tables share: a file's lines, and the form of a row."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import MAX_LINE_LENGTH, open_bytes, read_lines

MAX_ROW_LENGTH = MAX_LINE_LENGTH

_NOT_TEXT = re.compile(r"[\0\udc80-\udcff]")


class Row(NamedTuple):
    place: str  # such as "pairs.csv, line 3"
    cells: Sequence[tuple[str, Any]]  # names and values, as pairs because a name may repeat


def table_lines(path: Path) -> Iterator[str]:
    """Lines without their ends. CR ends a line only in a file whose first line ends so."""
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape", newline="")
        lines = iter(lambda: text.readline(MAX_ROW_LENGTH + 2), "")
        first = next(lines, "")
        if not first.endswith("\r") or _NOT_TEXT.search(first):
            yield from (line.replace("\r", " ") for line in read_lines(path))
            return
        yield first.rstrip("\r")
        for number, raw in enumerate(lines, 2):
            if _NOT_TEXT.search(raw):
                raise DorbError(f"{path}, line {number} is not UTF-8 text: save the file as UTF-8")
            if len(line := raw.rstrip("\r\n")) > MAX_ROW_LENGTH:
                raise too_long(f"{path}, line {number}")
            yield line


def too_long(place: str, hint: str = "") -> DorbError:
    return DorbError(f"{place} starts a row of over {MAX_ROW_LENGTH:,} characters{hint}")


def name_key(name: str) -> str:
    """Equal for all the spellings of one column's name."""
    return " ".join(name.split()).casefold()
