"""What the readers of tables share: a file's lines, and the form of a row."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_lines
from dorb_fairseq.limits import MAX_LINE_LENGTH

MAX_ROW_LENGTH = MAX_LINE_LENGTH


class Row(NamedTuple):
    place: str  # such as "pairs.csv, line 3"
    cells: Sequence[tuple[str, Any]]  # names and values, as pairs because a name may repeat


def table_lines(path: Path) -> Iterator[str]:
    """As a spreadsheet may end them, on a Mac with CR. Any other CR becomes a space."""
    return (line.replace("\r", " ") for line in read_lines(path, allow_cr=True))


def too_long(place: str, hint: str = "") -> DorbError:
    return DorbError(f"{place} starts a row of over {MAX_ROW_LENGTH:,} characters{hint}")


def name_key(name: str) -> str:
    """Equal for all the spellings of one column's name."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()
