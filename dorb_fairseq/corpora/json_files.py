"""JSON documents, and JSON Lines."""

import json
import mmap
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any

import msgspec
import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import UTF8, open_text, read_lines, writing

# Python writes a data frame's blanks so, though JSON has no such value.
_NAN_OUTSIDE_STRINGS = regex.compile(rb'"(?:[^"\\]++|\\.)*+"?(*SKIP)(*FAIL)|NaN')


def read_json(path: Path, kind: Any, encoding: str = UTF8) -> Any:
    """A document, checked against the type `kind`. A `msgspec.Raw` in it is left unparsed.

    Those point into a mapped UTF-8 copy, so a large array can be parsed an item at a time.
    """
    with writing(Path(gettempdir())), TemporaryFile("w+", encoding="utf-8") as copy:
        with open_text(path, encoding) as text:
            shutil.copyfileobj(text, copy)
        print(file=copy, flush=True)  # an empty file cannot be mapped
        content: Any = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    if re.search(rb"NaN\s*[,\]}]", content):
        content = _NAN_OUTSIDE_STRINGS.sub(b"null", content)
    try:
        return msgspec.json.decode(content, type=kind, strict=False)  # which takes "7" for a number
    except msgspec.ValidationError as error:
        raise DorbError(f"{path} is JSON of another layout: {error}") from error
    except msgspec.DecodeError as error:
        raise DorbError(f"{path} is not valid JSON: {error}") from error
    except RecursionError as error:
        raise DorbError(f"{path} has too deep a nesting") from error


def read_json_lines(path: Path, encoding: str = UTF8) -> Iterator[tuple[str, Any]]:
    """The place and value of each line that is not blank."""
    for number, line in enumerate(read_lines(path, encoding, allow_cr=True), 1):
        if line.strip():
            place = f"{path}, line {number}"
            yield place, parse_json(line, place)


def parse_json(text: str, place: str) -> Any:
    """Fractions are `Decimal`s, which keep their digits."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise DorbError(f"{place} is not valid JSON (column {error.colno}: {error.msg})") from error
    except KeyError as error:
        raise DorbError(f"{place} has two columns named {error}: rename one") from error
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise DorbError(f"{place} has too large a number or too deep a nesting") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A plain dict would hide all but the last value of a repeated key."""
    values = dict(pairs)
    if len(values) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return values


_DECODER = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_without_repeats)
