"""Finds the source, the references and the other columns in the rows of a table."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from dorb_fairseq.corpora.table_csv import read_csv
from dorb_fairseq.corpora.table_files import Row, name_key
from dorb_fairseq.corpora.table_json import read_json
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.files import content_suffix

MAX_COLUMNS = 1_000

_JSON = (".jsonl", ".ndjson", ".json")
_UNREAD = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".arrow", ".feather", ".zip")
_LISTED = 20


class Columns:
    """The columns of all the files read so far."""

    def __init__(self, source: str, targets: Sequence[str] | None) -> None:
        self._source, self._targets = source, list(targets or ["target"])
        self._targets_are_named = bool(targets)
        if not targets and name_key(source) == "target":
            self._targets = []
        self._chosen = [name_key(name) for name in (source, *self._targets)]
        for name, key in zip((source, *self._targets), self._chosen, strict=True):
            if self._chosen.count(key) > 1:
                raise DorbError(f"the column {name!r} is given twice, as the source or a target")
        self._spellings: dict[str, str] = {}  # the first one met, so that rewards see only one
        self.without_target: dict[Path, str] = {}  # each such file's columns, listed

    @property
    def others(self) -> list[str]:
        return [name for key, name in self._spellings.items() if key not in self._chosen]

    def read(self, path: Path) -> Iterator[tuple[str, Example]]:
        """Each row's place and example, whose extras are all its columns but the source."""
        source, *targets = self._chosen
        names: dict[str, str] = {}  # of this file; in JSON each row has its own
        is_empty = True
        for row in _read_rows(path, self._source):
            values = self._by_key(row, names)
            if source not in values:
                listed = _listed(name for name, _ in row.cells)
                raise _missing(row.place, self._source, listed, "--source-column")
            if all(value in ("", None) for value in values.values()):
                continue
            is_empty = False
            text = _text(values.pop(source), row.place, self._source)
            references = [
                _text(item, row.place, name)
                for name, value in zip(self._targets, map(values.get, targets), strict=True)
                for item in (value if isinstance(value, list) else [value])
            ]
            extras = {self._spellings[key]: value for key, value in values.items()}
            yield row.place, Example(text, list(filter(None, references)), extras)
        if is_empty:
            raise DorbError(f"{path} has no rows of data")
        absent = [name for name in self._targets if name_key(name) not in names]
        if absent and self._targets_are_named:
            raise _missing(str(path), absent[0], _listed(names.values()), "--target-column")
        if absent or not targets:
            self.without_target[path] = _listed(names.values())

    def _by_key(self, row: Row, names: dict[str, str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in row.cells:
            if (key := name_key(name)) in values:
                raise DorbError(f"{row.place} has two columns named {name!r}: rename one")
            if key == ALL_ROWS:
                raise DorbError(f"{row.place}: the name {name!r} is reserved: rename that column")
            values[key] = value
            names.setdefault(key, name)
            self._spellings.setdefault(key, name.strip())
        if len(self._spellings) > MAX_COLUMNS:
            raise DorbError(f"{row.place} brings the table to over {MAX_COLUMNS:,} columns")
        return values


def _read_rows(path: Path, source_column: str) -> Iterator[Row]:
    if not path.is_file():  # a file is opened more than once
        raise DorbError(f"{path} is a folder or a pipe: name the table's files")
    if (suffix := content_suffix(path)) in _UNREAD:
        raise DorbError(f"{path}: {suffix} is not read: save the table as CSV UTF-8 or JSON Lines")
    return read_json(path) if suffix in _JSON else read_csv(path, source_column)


def _text(value: Any, place: str, column: str) -> str:
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        raise DorbError(f"{place} has {kind} in {column!r}, where a text belongs")
    if value is None or (isinstance(value, float) and math.isnan(value)):  # a data frame's blank
        return ""
    return str(value).strip() if isinstance(value, str | Decimal) else json.dumps(value)


def _listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    return ", ".join(shown[:_LISTED]) + (", ..." if len(shown) > _LISTED else "")


def _missing(place: str, name: str, listed: str, flag: str) -> DorbError:
    return DorbError(
        f"{place} has no column {name!r}, only {listed}: choose with {flag}"
        + (", and put the names in the first row" if flag == "--source-column" else "")
    )
