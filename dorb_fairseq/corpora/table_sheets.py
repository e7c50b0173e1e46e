"""Tables that are grids of text: CSV, TSV and xlsx. Finds the header, and names the cells."""

import csv
import logging
import re
import reprlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from dorb_fairseq.corpora.table_rows import Layout, Row, require_distinct
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import content_suffix, open_bytes, read_sheet_lines
from dorb_fairseq.limits import MAX_COLUMNS, MAX_LINE_LENGTH
from dorb_fairseq.text.normalise import name_key

logger = logging.getLogger(__name__)

Records = Iterator[tuple[str, list[str]]]  # each row's place and cells
_Grid = Sequence[Sequence[str]]

_SEPARATORS = "\t;,|"
_HEAD = 50  # rows, among which the header must be
_BLANK = re.compile(rf'\s*"?sep=.[\s",;]*|[\s"{_SEPARATORS}]*', re.IGNORECASE)  # sep= is Excel's
_CELL_PART = re.compile(r'"?[^"]*(""[^"]*)*"?')  # of a quoted file, between tabs and line ends
_AS_EXCEL_WRITES = re.compile(r'[^",]*|""|"[^",]*,[^"]*"')  # in quotes just if it has a comma
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # as xlsx spells what XML cannot hold


def read_delimited(path: Path, wanted: Collection[str], layout: Layout) -> Iterator[Row]:
    def lines(start: int = 0) -> Iterator[str]:
        every = read_sheet_lines(path, layout.encoding)
        return (line + "\n" for line in islice(every, start, None))

    head = dict(islice(((n, x) for n, x in enumerate(lines()) if not _BLANK.fullmatch(x)), _HEAD))
    if not head:
        raise DorbError(f"{path} is empty")

    def split(separator: str) -> _Grid:
        rows = (line.split(separator, MAX_COLUMNS) for line in head.values())
        return [[cell.strip(f' "\n{separator}') for cell in row] for row in rows]

    def fit(separator: str) -> tuple[int, ...]:
        rows = split(separator)
        if not layout.columns:
            header = rows[_find_header(rows, wanted)]
            return _count_wanted(header, wanted), len(header)
        spare = [len(row) - len(layout.columns) for row in rows]
        return sum(n >= 0 for n in spare), separator == "\t", spare.count(0)

    separator = max(_SEPARATORS, key=fit)  # a lone column gets the tab, so its commas stay text
    grid = split(separator)
    title = _count_title(path, grid, wanted, layout)
    start, header = list(head)[title], layout.columns or _filled(grid[title])
    is_tsv = separator == "\t" and (len(header) > 1 or content_suffix(path) != ".csv")
    is_quoted = layout.quotes != "text"
    has_quoted_header = not layout.columns and re.search(r'(^|\t)"', head[start])
    if is_tsv and not (layout.quotes or has_quoted_header):
        is_quoted = _is_quoted_tsv(path, lines(start), head[start].count("\t") + 1)
    records = _parse(path, lines(start), start, separator, is_quoted, len(header))
    yield from _name_cells(records, layout.columns)


def _is_quoted_tsv(path: Path, lines: Iterable[str], width: int) -> bool:
    """Whether quotation marks are CSV-style quoting, as from a spreadsheet, or part of the text."""
    stray = ragged = leading = unclosed = doubled = False
    like_excel = True
    for line in lines:
        cells = [cell.strip() for cell in line.split("\t")]
        like_excel = like_excel and all(map(_AS_EXCEL_WRITES.fullmatch, cells))
        for cell in (cell for cell in cells if '"' in cell):
            ragged |= len(cells) != width
            if not _CELL_PART.fullmatch(cell):
                stray = True
            elif cell.startswith('"'):
                leading = True
                unclosed |= cell.count('"') % 2 == 1
                doubled |= '""' in cell[1:-1]
    spans_cells = unclosed and ragged
    if stray and spans_cells:
        raise DorbError(
            f"{path} has quotation marks that no spreadsheet writes, and others that seem to "
            "enclose a tab or a line break: pass --quotes text or --quotes markup"
        )
    is_quoted = not stray and (doubled or spans_cells or like_excel)
    if leading and stray == (doubled or spans_cells):  # signs of both kinds, or of neither
        taken, other = ("markup", "text") if is_quoted else ("text", "markup")
        logger.warning("%s: quotation marks are read as %s, unless --quotes %s", path, taken, other)
    return is_quoted


def _parse(
    path: Path, lines: Iterable[str], start: int, separator: str, is_quoted: bool, width: int
) -> Records:
    """By Python's own parser: PyArrow's drops stray marks and lets an open quote swallow rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    place = f"{path}, line {start + 1}"
    try:
        for cells in reader:
            if len(cells) < width and any("\n" in cell and separator in cell for cell in cells):
                raise csv.Error("it runs over the next rows")
            yield place, cells
            place = f"{path}, line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise DorbError(
            f"{place} has a quote that is not closed at the end of its field ({error}): close it "
            'and write a mark inside it as "", or pass --quotes text if marks are only text here'
        ) from error


def read_workbook(path: Path, wanted: Collection[str], layout: Layout) -> Iterator[Row]:
    import openpyxl

    with open_bytes(path) as file:
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            heads = {s.title: list(islice(_sheet_records(path, s), _HEAD)) for s in book.worksheets}
            name = _choose_sheet(path, heads, wanted, layout.sheet)
            title = _count_title(path, [cells for _, cells in heads[name]], wanted, layout)
            records = islice(_sheet_records(path, book[name]), title, None)
            yield from _name_cells(records, layout.columns)
        except DorbError:
            raise
        except Exception as error:  # openpyxl passes on whatever zip and XML parsers raise
            raise DorbError(f"{path} is damaged, locked or not xlsx: {error}") from error


def _sheet_records(path: Path, sheet: Any) -> Records:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table
    for number, values in enumerate(sheet.iter_rows(), 1):
        if any(cells := list(map(_shown, values[: MAX_COLUMNS + 1]))):
            yield f"{path}, row {number}", cells


def _shown(cell: Any) -> str:
    """A cell's value as text. A failed formula, such as #N/A, is blank."""
    if cell.value is None or cell.data_type == "e":
        return ""
    if cell.data_type == "s":
        return _CONTROL.sub(lambda code: chr(int(code[1], 16)), cell.value).replace("\r\n", "\n")
    return str(cell.value).removesuffix(" 00:00:00")


def _choose_sheet(
    path: Path, heads: dict[str, list[Any]], wanted: Collection[str], asked: str | None
) -> str:
    fits = {
        name: max(_count_wanted(cells, wanted) for _, cells in head)
        for name, head in heads.items()
        if head and (asked is None or name_key(name) == name_key(asked))
    }
    best = [name for name in fits if fits[name] == max(fits.values())]
    if len(best) != 1:
        listed = ", ".join(map(repr, best or heads))
        problem = "several tables" if best else f"no table{f' in {asked!r}' if asked else ''}"
        raise DorbError(f"{path} has {problem}: choose with --sheet among {listed}")
    return best[0]


def _find_header(rows: _Grid, wanted: Collection[str]) -> int:
    """The row with the most wanted names. With just one, it must be wider than all above it."""
    best = max(range(len(rows)), key=lambda index: _count_wanted(rows[index], wanted))
    widths = [sum(map(bool, row)) for row in rows[: best + 1]]
    is_sure = _count_wanted(rows[best], wanted) > 1 or widths.index(max(widths)) == best
    return best if is_sure else 0


def _count_wanted(cells: Sequence[str], wanted: Collection[str]) -> int:
    return len({*map(name_key, cells)} & {*map(name_key, wanted)})


def _count_title(path: Path, rows: _Grid, wanted: Collection[str], layout: Layout) -> int:
    if title := 0 if layout.columns else _find_header(rows, wanted):
        logger.warning("%s: left out %d of its rows, as a title above the header", path, title)
    return title


def _filled(cells: Sequence[str]) -> Sequence[str]:
    return cells[: max((number for number, cell in enumerate(cells, 1) if cell), default=0)]


def _name_cells(records: Records, columns: Sequence[str]) -> Iterator[Row]:
    # Only cells of one line are stripped: in a longer one, leading space may be an indent.
    records = ((at, [c if "\n" in c else c.strip() for c in cells]) for at, cells in records)
    first = next(records)
    header = list(columns or _filled([name.strip() for name in first[1]]))
    # A data frame saves its index under an empty name.
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    require_distinct(names, first[0])
    keys = list(map(name_key, header))
    for place, cells in chain([first] if columns else [], records):
        if any(cells[len(names) :]):
            raise DorbError(
                f"{place} has more fields than the {len(names)} named {reprlib.repr(names)}: "
                "name each column, and quote any text that holds the separator"
            )
        # Files that were joined end to end repeat their header.
        is_header = len(header) > 1 and all(
            name_key(cell.strip('"')) == key for cell, key in zip_longest(cells, keys, fillvalue="")
        )
        if not is_header and (any(cells) or len(cells) == len(names) == 1):
            named = zip_longest(names, cells[: len(names)], header, fillvalue="")
            yield Row(place, {name: cell for name, cell, own in named if own or cell})
