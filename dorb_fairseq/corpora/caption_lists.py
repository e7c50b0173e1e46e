"""Flickr's caption list, `NAME#0<tab>TEXT`, and its copies with commas or bars."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_sheet_lines

_NAME = re.compile(r"(.+\.[A-Za-z]\w{1,3})(?:\.\d+)?(?:#\d+)?")  # Flickr8k has one NAME.1#0
_HEADER = re.compile(r"(?:image|file)\w*\W+(\w+_number\W+)?(?:caption|comment)\W*", re.IGNORECASE)
_NUMBER = re.compile(r"^\s*\d+\W")  # one line of Flickr30k has only spaces after it
# As a spreadsheet quotes a cell of TSV. Flickr's own marks have a space beside them.
_QUOTED = re.compile(r'"(?:[^"]*(?:""[^"]*)+|[^", ][^",]*,[^"]*)"')


class Entry(NamedTuple):
    """An image as a file gives it."""

    file: str
    captions: list[str]
    id: int | str | None = None
    split: str | None = None


def read_caption_list(path: Path, encoding: str) -> Iterator[Entry]:
    # A pipe can be opened only once.
    lines, ahead = tee(map(str.strip, read_sheet_lines(path, encoding)))
    first = next(filter(None, ahead), "")
    del ahead  # or it would keep every line
    separator = next((mark for mark in first if mark in "\t,;|"), "\t")
    captions: dict[str, list[str]] = defaultdict(list)
    is_numbered = separator == "|"
    for place, fields in _rows(path, lines, separator, separator in ",;" or first.startswith('"')):
        row = separator.join(fields)
        name, _, caption = row.partition(separator)
        if not captions and (header := _HEADER.fullmatch(row)):
            is_numbered = bool(header[1])
        elif match := _NAME.fullmatch(name.strip()):
            _check_width(fields[1 + is_numbered :], separator, place)
            captions[match[1]].append(_NUMBER.sub("", caption) if is_numbered else caption)
        elif row:
            raise DorbError(
                f"{place} is not an image's file name and then a caption, or the header "
                f"image,caption (JSON is read from a file named .json): {row[:60]!r}"
            )
    yield from map(Entry, captions, captions.values())


def _check_width(caption: list[str], separator: str, place: str) -> None:
    """Copies leave a caption's commas unquoted, but a tab or a leading number shows a column."""
    filled = list(filter(None, map(str.strip, caption)))
    if len(filled) > 1 and (separator == "\t" or filled[0].isdecimal()):
        raise DorbError(
            f"{place} has a column beside the image and its caption: remove it or, "
            "if it numbers the captions, add the header image,caption_number,caption"
        )


def _rows(
    path: Path, lines: Iterable[str], separator: str, is_quoted: bool
) -> Iterator[tuple[str, list[str]]]:
    """Without CSV's quoting. In Flickr's own files a quotation mark is part of the caption."""
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        strict=True,
    )
    try:
        for fields in reader:
            while fields and not fields[-1].strip():
                fields.pop()
            if fields and not is_quoted and _QUOTED.fullmatch(fields[-1]):
                fields[-1] = fields[-1][1:-1].replace('""', '"')
            yield f"{path}, line {reader.line_num}", fields
    except csv.Error as error:
        raise DorbError(f"{path}, line {reader.line_num} is broken CSV: {error}") from error
