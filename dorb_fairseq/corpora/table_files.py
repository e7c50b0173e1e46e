"""Streams the rows of a table in any format, each through the library that knows it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from dorb_fairseq.corpora.json_files import parse_json, read_json, read_json_lines
from dorb_fairseq.corpora.table_rows import Layout, Row, require_distinct
from dorb_fairseq.corpora.table_sheets import read_delimited, read_workbook
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import content_suffix, open_bytes, read_start
from dorb_fairseq.limits import MAX_LINE_LENGTH
from dorb_fairseq.text.normalise import name_key

_JSON = (".json", ".jsonl", ".ndjson")
_ARROW = (".parquet", ".arrow", ".feather")
_WORKBOOK = (".xlsx", ".xlsm")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip")
_SPLIT_OF_NAME = dict.fromkeys(("dev", "eval", "val", "valid", "validation"), "valid")
_SPLIT_OF_NAME |= {"train": "train", "test": "test"}

_JSON_START = re.compile(r'(\[\s*)?\{\s*"')
_TWO_JSON_LINES = re.compile(r"[\[{].*[\]}][ \t]*[\r\n][\s\ufeff]*[\[{]")
_BATCH = 256  # rows that become Python objects at a time

_Document = list[Raw] | dict[str, list[Raw] | dict[str, Raw] | str | int | float | bool | None]


def is_table(path: Path) -> bool:
    """By its name alone. `read_rows` takes any other file for CSV, TSV or JSON."""
    suffixes = (".csv", ".tsv", *_JSON, *_ARROW, *_WORKBOOK, *_UNREAD)
    return content_suffix(path) in suffixes or (path / "state.json").is_file()


def saved_splits(path: Path) -> dict[str, Path]:
    """The train, valid and test folders of a saved `datasets.DatasetDict`, if `path` is one."""
    if not (index := path / "dataset_dict.json").is_file():
        return {}
    names = read_json(index, dict[str, list[str]]).get("splits", [])
    return {_SPLIT_OF_NAME[name]: path / name for name in names if name in _SPLIT_OF_NAME}


def read_rows(path: Path, wanted: Collection[str], layout: Layout) -> Iterator[Row]:
    """`wanted` are the names that the caller looks for, which tell a header from a title."""
    suffix, start = content_suffix(path), read_start(path, layout.encoding)
    if (path / "state.json").is_file():  # as `datasets.Dataset.save_to_disk` leaves it
        for shard in read_json(path / "state.json", _SavedDataset).shards:
            yield from _read_arrow(path / shard.filename)
    elif not path.is_file():  # a file is opened more than once
        raise DorbError(
            f"{path} is a folder or a pipe: name the table's files, or the folder of one split "
            "that `datasets` saved"
        )
    elif suffix in _UNREAD:
        raise DorbError(f"{path}: {suffix} is not read: unpack or save the table as xlsx or CSV")
    elif suffix in _ARROW or start.startswith(("PAR1\x15", "ARROW1\0")):
        yield from _read_arrow(path)
    elif suffix in _WORKBOOK or start.startswith("PK\x03\x04"):
        yield from read_workbook(path, wanted, layout)
    elif suffix in _JSON or (_JSON_START.match(start) and not layout.columns):
        yield from _read_json(path, start, wanted, layout)
    else:
        yield from read_delimited(path, wanted, layout)


class _Shard(msgspec.Struct):
    filename: str


class _SavedDataset(msgspec.Struct, rename={"shards": "_data_files"}):
    shards: list[_Shard]


def _read_arrow(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import ipc, parquet

    places = (f"{path}, row {number}" for number in count(1))
    with open_bytes(path) as file:
        try:
            if content_suffix(path) == ".parquet" or file.peek(1).startswith(b"PAR1"):
                table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                batches = table.iter_batches(_BATCH, use_threads=False)
            elif file.peek(1).startswith(b"ARROW1"):
                table = ipc.open_file(file)
                batches = map(table.get_batch, range(table.num_record_batches))
            else:
                batches = ipc.open_stream(file)
            for batch in batches:
                require_distinct(batch.schema.names, str(path))
                is_packed = re.search(r"map<|arrow\.json", str(batch.schema.types))
                for start in range(0, len(batch), _BATCH):
                    for row in batch.slice(start, _BATCH).to_pylist():
                        yield Row(next(places), _unpack(row, batch.schema) if is_packed else row)
        except DorbError:  # which is a ValueError too
            raise
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:
            raise DorbError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error


def _unpack(value: Any, kind: Any) -> Any:
    """Arrow gives a map as pairs, and `datasets` stores objects of mixed shapes as JSON text."""
    if isinstance(value, dict):
        return {name: _unpack(field, kind.field(name).type) for name, field in value.items()}
    if isinstance(value, list) and hasattr(kind, "item_type"):
        return {str(key): _unpack(item, kind.item_type) for key, item in value}
    if isinstance(value, list):
        return [_unpack(item, kind.value_type) for item in value]
    is_json = value and getattr(kind, "extension_name", "") == "arrow.json"
    return json.loads(value) if is_json else value


def _read_json(path: Path, start: str, wanted: Collection[str], layout: Layout) -> Iterator[Row]:
    is_named_lines = content_suffix(path) != ".json" and not re.match(r"\[\s*\{", start)
    is_lines = not start or is_named_lines or _TWO_JSON_LINES.match(start)
    items = read_json_lines(path, layout.encoding) if is_lines else _items(path, wanted, layout)
    for place, item in items:
        if isinstance(item, list) and len(item) == len(layout.columns):
            item = dict(zip(layout.columns, item, strict=True))
        if not isinstance(item, dict):
            raise DorbError(
                f'{place} is not a JSON object such as {{"source": "...", "target": "..."}}: '
                "for rows that are arrays, name each item with --columns"
            )
        if item:
            yield Row(place, item)


def _items(path: Path, wanted: Collection[str], layout: Layout) -> Iterator[tuple[str, Any]]:
    top = read_json(path, _Document, layout.encoding)
    for number, row in enumerate(top if isinstance(top, list) else _rows_in(top, wanted, path), 1):
        place, text = f"{path}, item {number}", msgspec.json.encode(row)
        if len(text) > MAX_LINE_LENGTH:
            raise DorbError(f"{place} has over {MAX_LINE_LENGTH:,} bytes")
        yield place, parse_json(text.decode(), place)


def _rows_in(top: dict[str, Any], wanted: Collection[str], path: Path) -> Iterable[Any]:
    """An object holds an array of rows, or it holds columns, or it is the only row."""
    if {*map(name_key, top)}.isdisjoint(map(name_key, wanted)):
        arrays = [value for value in top.values() if isinstance(value, list)]
        return arrays[0] if len(arrays) == 1 else [top]
    columns = {name: dict(enumerate(v)) if isinstance(v, list) else v for name, v in top.items()}
    if "messages" in top or not all(isinstance(column, dict) for column in columns.values()):
        return [top]
    first, *others = columns.values()
    if any(column.keys() != first.keys() for column in others):
        raise DorbError(f"{path} is an object of columns, but their rows differ")
    return ({name: column[row] for name, column in columns.items()} for row in first)
