"""Flickr's caption list, `NAME#0<tab>TEXT`, and its copies with commas or bars."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_lines

_NAME = re.compile(r"(.+\.[A-Za-z]\w{1,3})(?:\.\d+)?(?:#\d+)?")  # Flickr8k has one NAME.1#0
_HEADER = re.compile(r"(?:image|file)\w*\W+(\w+_number\W+)?(?:caption|comment)\W*", re.IGNORECASE)
_NUMBER = re.compile(r"^\s*\d+\W")  # one line of Flickr30k has only spaces after it


class Entry(NamedTuple):
    """An image as a file gives it."""

    file: str
    captions: list[str]
    id: int | str | None = None
    split: str | None = None


def read_caption_list(path: Path) -> Iterator[Entry]:
    first = next(filter(str.strip, read_lines(path)), "")
    separator = next((mark for mark in first.strip() if mark in "\t,;|"), "\t")
    captions: dict[str, list[str]] = defaultdict(list)
    is_numbered = separator == "|"
    for number, row in _rows(path, separator, separator in ",;" or first.startswith('"')):
        name, _, caption = row.partition(separator)
        if not captions and (header := _HEADER.fullmatch(row)):
            is_numbered = bool(header[1])
        elif match := _NAME.fullmatch(name.strip()):
            captions[match[1]].append(_NUMBER.sub("", caption) if is_numbered else caption)
        elif row:
            raise DorbError(
                f"{path}, line {number} is not an image's file name and then a caption "
                f"(JSON is read from a file named .json): {row[:60]!r}"
            )
    yield from map(Entry, captions, captions.values())


def _rows(path: Path, separator: str, is_quoted: bool) -> Iterator[tuple[int, str]]:
    """Without CSV's quoting. In Flickr's own files a quotation mark is part of the caption."""
    reader = csv.reader(
        (line.replace("\r", " ").strip() + "\n" for line in read_lines(path)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        strict=True,
    )
    try:
        for fields in reader:
            while fields and not fields[-1].strip():
                fields.pop()
            yield reader.line_num, separator.join(fields)
    except csv.Error as error:
        raise DorbError(f"{path}, line {reader.line_num} is broken CSV: {error}") from error
