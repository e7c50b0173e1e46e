"""Finds the outputs or the references among a table's columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dorb_fairseq.corpora import table_files
from dorb_fairseq.corpora.json_files import read_json, read_json_lines
from dorb_fairseq.corpora.table_columns import (
    MISSING,
    find,
    list_columns,
    reference_columns,
    texts_of,
)
from dorb_fairseq.corpora.table_rows import Layout, Row, name_key
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.files import read_start

USUAL_NAMES = {
    "--hyp-column": (
        *("prediction", "predictions", "pred", "preds", "predict", "predicted", "candidate"),
        *("hypothesis", "hypotheses", "hyp", "output", "outputs", "model_output", "model_response"),
        *("generation", "generated", "generated_text"),
    ),
    "--ref-column": (
        *("target", "targets", "tgt", "reference", "references", "ref", "refs"),
        *("gold", "ground_truth"),
    ),
    "--source-column": ("source", "src", "input", "mr"),
    "--id-column": ("id", "image_id", "sample_id", "example_id", "gem_id", "idx", "index"),
}
FRAME_INDEX = ("column 1", "unnamed: 0", "__index_level_0__")  # as a data frame saves its own

_NUMBERED = re.compile(r"[ _-]?\d+$")
_BARE_TEXTS = re.compile(r'(\[\s*){0,2}"')
_LIST_AS_TEXT = re.compile(r"""\[\s*(["'].*["'])?\s*\]""", re.DOTALL)


class Side(NamedTuple):
    """What a user says of the files of outputs, or of references."""

    flag: str  # that names the columns of their texts
    columns: Sequence[str] = ()
    source_column: str | None = None  # None for a usual name, and "" for no column
    id_column: str | None = None
    is_plain: bool = False  # a text on each line, whatever the lines look like
    layout: Layout = Layout()
    # The files that hold the other side too, with the columns that the user named for it.
    shared: Mapping[Path, Sequence[str]] = {}

    @property
    def source_names(self) -> Sequence[str]:
        return _names(self.source_column, "--source-column")

    @property
    def id_names(self) -> Sequence[str]:
        return _names(self.id_column, "--id-column")


def read_table(path: Path, side: Side) -> dict[str, Example]:
    """Each row by its place, with the side's texts as `references` and its cells as `extras`."""
    rows, is_grid = _read_rows(path, side)
    if not rows:
        raise DorbError(f"{path} has no rows of data")
    # In JSON, each row has its own columns.
    header = Row(str(path), {name: cell for row in rows for name, cell in row.cells.items()})
    names, others = _named_columns(header, side), side.shared.get(path.resolve())
    if others is None:
        names = names or _only_column(header, rows, side, is_grid)
    elif {*map(name_key, names)} & {*map(name_key, others)}:
        names = []
    if not names:
        sample = "id,text" if len(header.cells) > 1 else "text"
        advice = f"; without a header, name them all, as in --columns {sample}" if is_grid else ""
        raise DorbError(
            f"{path} is a table with the columns {list_columns(header)}: "
            f"choose {'one of those ' if side.columns else ''}with {side.flag}{advice}"
        )
    for flag, name in (("--source-column", side.source_column), ("--id-column", side.id_column)):
        if name and side.flag == "--ref-column" and find(header.cells, name) is MISSING:
            raise DorbError(f"{path} has no {flag} {name!r}, only {list_columns(header)}")
    examples = {}
    for row in rows:
        if all(find(row.cells, name) is MISSING for name in names):
            raise DorbError(f"{row.place} has no column {names[0]!r}, only {list_columns(row)}")
        texts = [text.strip() for name in names for text in texts_of(row, name)]
        source = first_text(row.cells, side.source_names)
        extras = {**row.cells, ALL_ROWS: [row.cells]}
        examples[row.place] = Example(source, texts, extras)
    filled = [text for example in examples.values() for text in example.references if text]
    if all(map(_LIST_AS_TEXT.fullmatch, filled)):
        problem = "lists written as text: save it as JSON Lines or Parquet" if filled else "nothing"
        raise DorbError(f"in the column {names[0]!r}, {path} holds {problem}")
    return examples


def first_text(cells: Mapping[str, Any], names: Sequence[str]) -> str:
    """Of the first of these columns that there is, if it holds a text."""
    for name in names:
        if find(cells, name) is not MISSING:
            with suppress(DorbError):
                return " ".join(texts_of(Row("", dict(cells)), name))
    return ""


def is_name(first: str, others: Sequence[str]) -> bool:
    """Whether the top of a lone column is its header: a word or two, above longer texts."""
    is_short = re.fullmatch(r"\w+( \w+)?", first.strip(), re.ASCII)
    return bool(is_short) and sum(len(text) > 2 * len(first) for text in others) > len(others) / 2


def _names(given: str | None, flag: str) -> Sequence[str]:
    return [] if given == "" else [*filter(None, [given]), *USUAL_NAMES[flag]]


def _read_rows(path: Path, side: Side) -> tuple[list[Row], bool]:
    """Also whether the names come from a first row, which might as well be data."""
    layout, start = side.layout, read_start(path, side.layout.encoding)
    is_json = path.name.lower().count("json") or start.startswith(("[", "{"))
    if is_json and _BARE_TEXTS.match(start) and not layout.columns:
        return list(_bare_texts(path, start, layout.encoding)), False
    wanted = [*side.columns, *(name for names in USUAL_NAMES.values() for name in names)]
    if layout.columns:  # are for those tables that have no header, which may be just one side
        with suppress(DorbError, StopIteration):
            headed = layout._replace(columns=())
            if _named_columns(next(table_files.read_rows(path, wanted, headed)), side):
                layout = headed
    rows = list(table_files.read_rows(path, wanted, layout))
    has_own_names = is_json or path.is_dir() or start.startswith(("PAR1", "ARROW1"))
    return rows, not (has_own_names or layout.columns)


def _bare_texts(path: Path, start: str, encoding: str) -> Iterator[Row]:
    """JSON without names: each item is a text or a list of texts."""
    if re.match(r'"|\[.*\][ \t]*[\r\n]+\[', start):
        items = list(read_json_lines(path, encoding))
    else:
        items = [(f"{path}, item {n}", x) for n, x in enumerate(read_json(path, list, encoding), 1)]
    return (Row(place, {"text": item}) for place, item in items)


def _named_columns(header: Row, side: Side) -> list[str]:
    """Those that the user names, or that have the one usual name, with any numbers after it."""
    if side.columns:
        found = [reference_columns(header, name) for name in side.columns]
        return [name for names in found for name in names] if all(found) else []
    stems = {name: _NUMBERED.sub("", name_key(name)) for name in header.cells}
    usual = {name: stem for name, stem in stems.items() if stem in USUAL_NAMES[side.flag]}
    return list(usual) if len(set(usual.values())) == 1 else []


def _only_column(header: Row, rows: Sequence[Row], side: Side, is_grid: bool) -> list[str]:
    """Beside any sources and ids."""
    taken = {*map(name_key, [*side.source_names, *side.id_names, *FRAME_INDEX])}
    left = [name for name in header.cells if name_key(name) not in taken]
    if side.columns or len(left) != 1:
        return []
    if is_grid and len(header.cells) == 1:
        texts = [row.cells[left[0]] for row in rows]
        is_title = name_key(texts[0]) in USUAL_NAMES[side.flag]
        return left if is_name(left[0], texts) and not is_title else []
    return left
