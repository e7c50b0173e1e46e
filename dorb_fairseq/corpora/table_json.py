"""JSON Lines, and a JSON array of objects. Fractions are `Decimal`s, which keep their digits."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

import ijson

from dorb_fairseq.corpora.table_files import MAX_ROW_LENGTH, Row, table_lines, too_long
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes

_CHUNK = 1 << 16
# The parser frees its buffer only when what it was sent ends outside a string.
_BETWEEN_OBJECTS = re.compile(rb"(?<=})(?=\s*,\s*{)")
_FORM = 'give an object such as {"source": "...", "target": "..."} on each line, or in one array'


class _Object(dict[str, Any]):
    """Also keeps its pairs, since a plain dict would hide a repeated key."""

    def __init__(self, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        self.pairs = list(pairs)
        super().__init__(self.pairs)

    def __setitem__(self, key: str, value: Any) -> None:
        self.pairs.append((key, value))
        super().__setitem__(key, value)


def read_json(path: Path) -> Iterator[Row]:
    with open_bytes(path) as file:
        start = file.read(_CHUNK).removeprefix(codecs.BOM_UTF8)
    for place, item in (_array if re.match(rb"\s*\[\s*[{\]]", start) else _lines)(path):
        if not isinstance(item, _Object):
            raise DorbError(f"{place} is not a JSON object: {_FORM}")
        if item:
            yield Row(place, item.pairs)


def _lines(path: Path) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_Object)
    for number, line in enumerate(table_lines(path), 1):
        place = f"{path}, line {number}"
        try:
            if line.strip():
                yield place, decoder.decode(line)
        except json.JSONDecodeError as error:
            raise DorbError(
                f"{place} is not valid JSON (column {error.colno}: {error.msg}): {_FORM}"
            ) from error
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise DorbError(f"{place} has too large a number or too deep a nesting") from error


def _array(path: Path) -> Iterator[tuple[str, Any]]:
    """Feeds the parser by hand, to stop it inside an endless item."""
    places = (f"{path}, item {number}" for number in count(1))
    items = ijson.sendable_list()
    # The C parser crashes on a huge integer, and turns half a character into "?".
    parser = ijson.get_backend("python").items_coro(items, "item", map_type=_Object)
    pending = 0
    with open_bytes(path) as file:
        chunk = file.read(_CHUNK).removeprefix(codecs.BOM_UTF8)
        try:
            while chunk:
                for piece in _BETWEEN_OBJECTS.split(chunk):
                    parser.send(piece)
                pending = 0 if items else pending + len(chunk)
                if pending > MAX_ROW_LENGTH:
                    raise too_long(next(places))
                yield from ((next(places), item) for item in items)
                items.clear()
                chunk = file.read(_CHUNK)
            parser.close()
        except ijson.JSONError as error:
            place = [next(places) for _ in range(len(items) + 1)][-1]
            raise DorbError(f"{place} is not valid JSON in UTF-8: {error!s:.100}") from error
        finally:  # left unfinished, the parser would print a traceback when it is collected
            with suppress(ijson.JSONError):
                parser.close()
