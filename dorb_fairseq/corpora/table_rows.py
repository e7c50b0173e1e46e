"""The options that every reader of tables takes, and the rows that it yields."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import UTF8
from dorb_fairseq.limits import MAX_COLUMNS
from dorb_fairseq.text.normalise import name_key


class Layout(NamedTuple):
    """What a user may say of a table's files."""

    encoding: str = UTF8
    columns: Sequence[str] = ()  # names, for a file without a header
    quotes: str | None = None  # "markup" or "text"
    sheet: str | None = None


class Row(NamedTuple):
    place: str  # such as "pairs.csv, line 3"
    cells: dict[str, Any]


def require_distinct(names: Iterable[str], place: str) -> None:
    seen: set[str] = set()
    for name in names:
        if (key := name_key(name)) in seen:
            raise DorbError(f"{place} has two columns named {name!r}: rename one")
        seen.add(key)
        if len(seen) > MAX_COLUMNS:
            raise DorbError(f"{place} has over {MAX_COLUMNS:,} columns")
