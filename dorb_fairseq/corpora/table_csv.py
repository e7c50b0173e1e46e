"""CSV and TSV, as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path

from dorb_fairseq.corpora.table_files import MAX_ROW_LENGTH, Row, name_key, table_lines, too_long
from dorb_fairseq.corpora.table_quotes import is_quoted
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import content_suffix

_SEPARATORS = "\t;,|"
_DECLARATION = re.compile(r'"?sep=([^\w\s"]|\t)[\s",;]*', re.IGNORECASE)
_NOT_BLANK = re.compile(rf'[^\s"{_SEPARATORS}]')

Lines = Iterator[tuple[int, str]]


def read_csv(path: Path, source_column: str) -> Iterator[Row]:
    """The header comes first, as a blank row, so that its faults are reported at its own line."""
    lines, separator, quoted = _open(path, source_column)
    records = _records(path, lines, separator, quoted)
    place, header = next(records)
    while header and not header[-1]:
        header.pop()
    # A data frame saves its index under an empty name.
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    yield Row(place, [(name, "") for name in header if name])
    for place, fields in records:
        if len(header) > 1 and [f.strip('"') for f in fields[: len(header)]] == header:
            continue  # files that were joined end to end repeat their header
        if any(fields[len(names) :]):
            raise DorbError(
                f"{place} has more fields than the {len(names)} that the header names: "
                f"name each column, and quote any text that holds {separator!r}"
            )
        if len(fields) < len(names) and any("\n" in f and separator in f for f in fields):
            raise DorbError(f"{place} opens a quote that runs over the next rows: close it")
        cells = zip_longest(names, fields[: len(names)], fillvalue="")
        yield Row(place, [cell for cell, own in zip(cells, header, strict=True) if own or cell[1]])


def _open(path: Path, source_column: str) -> tuple[Lines, str, bool]:
    """The lines from the header on, their separator, and whether fields may be quoted."""
    lines: Lines = enumerate(table_lines(path), 1)
    filled = ((number, line) for number, line in lines if _NOT_BLANK.search(line))
    number, header = next(filled, (0, ""))
    separators = _SEPARATORS
    if declared := _DECLARATION.fullmatch(header):
        separators = declared[1]
        number, header = next(filled, (0, ""))
    if not header:
        raise DorbError(f"{path} is empty")

    def fit(separator: str) -> tuple[bool, int]:
        names = [name_key(name.strip(' "')) for name in header.split(separator)]
        return name_key(source_column) in names, len(names)

    separator = max(separators, key=fit)
    # A lone column shows no separator and gets the tab, so its commas stay text.
    is_tsv = separator == "\t" and (separator in header or content_suffix(path) != ".csv")
    quoted = True
    if is_tsv and not re.search(r'(^|\t)"', header):
        body = ((n, line) for n, line in enumerate(table_lines(path), 1) if n > number)
        quoted = is_quoted(path, body, header.rstrip().count("\t") + 1)
    return chain([(number, header)], lines), separator, quoted


def _records(
    path: Path, lines: Lines, separator: str, quoted: bool
) -> Iterator[tuple[str, list[str]]]:
    """Each row's place and fields, without the blank rows."""
    place, length = "", 0

    def feed() -> Iterator[str]:
        nonlocal place, length
        for number, line in lines:
            place = place or f"{path}, line {number}"
            if length + len(line) > MAX_ROW_LENGTH:
                raise too_long(place, ": is a quote left open?")
            length += len(line) + 1
            yield line + "\n"

    reader = csv.reader(
        feed(),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        place, length = "", 0
        # The limit is the whole process's, so it is ours only while a row is parsed.
        previous_limit = csv.field_size_limit(MAX_ROW_LENGTH)
        try:
            fields = [field.strip() for field in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise DorbError(
                f"{place} has a quote that is not closed at the end of its field: "
                'close it, and write a quotation mark inside quotes as ""'
            ) from error
        finally:
            csv.field_size_limit(previous_limit)
        if any(fields):
            yield place, fields
