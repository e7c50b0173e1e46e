"""Reads a file of outputs or references: lines, a table in any format, or COCO's JSON."""

import json
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dorb_fairseq.corpora.captions import as_id
from dorb_fairseq.corpora.json_files import read_json, read_json_lines
from dorb_fairseq.corpora.table_columns import (
    MISSING,
    find,
    is_chat,
    list_columns,
    read_chat,
    reference_columns,
    texts_of,
)
from dorb_fairseq.corpora.table_files import is_table, read_rows, saved_splits
from dorb_fairseq.corpora.table_rows import Layout, Row
from dorb_fairseq.corpora.text_or_table import (
    LINES_TO_TELL,
    are_python,
    are_quoted,
    are_rows,
    in_most_rows,
)
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import is_generate_log
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.files import content_suffix, open_text, read_lines, read_start
from dorb_fairseq.text.normalise import name_key

OUTPUT_NAMES = (
    *("prediction", "predictions", "pred", "preds", "predict", "predicted", "candidate"),
    *("hypothesis", "hypotheses", "hyp", "output", "outputs", "model_output", "model_response"),
    *("generation", "generated", "generated_text"),
)
REFERENCE_NAMES = (
    *("target", "targets", "tgt", "reference", "references", "ref", "refs", "gold", "ground_truth"),
)
SOURCE_NAMES = ("source", "src", "input", "mr")
ID_NAMES = ("id", "image_id", "sample_id", "example_id", "gem_id", "idx", "index")

_NUMBER = re.compile(r"[ _-]?\d+$")  # as in ref_2
_BARE_TEXTS = re.compile(r'(\[\s*){1,2}"')
_LIST_AS_TEXT = re.compile(r"""\[\s*(["'].*["'])?\s*\]""", re.DOTALL)

_LEADING_SCORE = re.compile(r"-\d+\.\d+(e-?\d+)?\t")
_SEPARATOR = re.compile(r"[,;|\t]")

_ANNOTATIONS = re.compile(r'\{.*"(images|annotations)"\s*:\s*\[', re.DOTALL)


class Side(NamedTuple):
    """How to read one side of the comparison: the files of outputs, or those of references."""

    flag: str  # the option that names the text columns, for messages
    columns: Sequence[str]  # that option's value
    usual_names: Sequence[str]  # the columns to look for without it
    source_names: Sequence[str]  # candidates for the source column, best first
    id_names: Sequence[str]
    layout: Layout
    is_plain: bool  # a text on each line, whatever the lines look like
    is_shared: bool  # whether a file holds the other side too

    def apart_from(self, other: "Side") -> "Side":
        """Without the other side's columns, so that none is scored against itself."""
        taken = {*map(name_key, other.columns)}
        return self._replace(usual_names=[x for x in self.usual_names if x not in taken])

    def is_text_column(self, name: str) -> bool:
        names = {*map(name_key, self.columns or self.usual_names)}
        return name == name.strip() and bool({name_key(name), _stem(name)} & names)


def _read_table(path: Path, side: Side) -> dict[str, Example]:
    """Each row by its place, with the side's texts as `references` and other cells as `extras`."""
    start = read_start(path, side.layout.encoding)
    is_lines = content_suffix(path) in (".jsonl", ".ndjson")
    is_bare = not side.layout.columns and _BARE_TEXTS.match(f"[{start}" if is_lines else start)
    rows = list(_bare_texts(path, is_lines, side) if is_bare else _read_rows(path, side))
    if not rows:
        raise DorbError(f"{path} has no rows of data")
    # In JSON, each row has its own columns.
    header = Row(str(path), {name: cell for row in rows for name, cell in row.cells.items()})
    names = _text_columns(header, side)
    is_unnamed = is_bare or list(header.cells) == list(side.layout.columns)
    if not names and is_unnamed and not (side.is_shared or side.columns):
        keys = {*map(name_key, [*side.source_names, *side.id_names])}
        left = [name for name in header.cells if name_key(name) not in keys]
        names = left if len(left) == 1 else []
    if not names:
        sample = {1: "text", 2: "id,text"}.get(len(header.cells), "id,source,text")
        has_own_names = path.is_dir() or start.startswith(("[", "{", "PAR1", "ARROW1"))
        raise DorbError(
            f"{path} is a table with the columns {list_columns(header)}: choose "
            f"{'one of those ' if side.columns else ''}with {side.flag}"
            + ("" if has_own_names else f"; without a header, name all, as in --columns {sample}")
        )
    examples = {row.place: _example(row, names, side) for row in rows}
    filled = [text for example in examples.values() for text in example.references if text]
    if not filled:
        raise DorbError(f"in the column {names[0]!r}, {path} holds nothing")
    if not side.is_plain and all(map(_LIST_AS_TEXT.fullmatch, filled)):
        raise DorbError(
            f"in the column {names[0]!r}, {path} holds lists written as text: "
            "save them as lists in JSON Lines or Parquet, or pass --plain to score them so"
        )
    return examples


def first_text(cells: Mapping[str, Any], names: Sequence[str]) -> str:
    """Of the first of these columns that there is, if it holds a text."""
    for name in names:
        if find(cells, name) is not MISSING:
            with suppress(DorbError):
                return " ".join(texts_of(Row("", dict(cells)), name))
    return ""


def _bare_texts(path: Path, is_lines: bool, side: Side) -> Iterator[Row]:
    """JSON without names: each item is a text or a list of texts."""
    if is_lines:
        items = list(read_json_lines(path, side.layout.encoding))
    else:
        texts = read_json(path, list, side.layout.encoding)
        items = [(f"{path}, item {number}", text) for number, text in enumerate(texts, 1)]
    return (Row(place, {"text": item}) for place, item in items)


def _read_rows(path: Path, side: Side) -> Iterator[Row]:
    layout = side.layout
    wanted = [*(side.columns or side.usual_names), *side.source_names, *side.id_names]
    if layout.columns:  # --columns may be meant for the other side, so a real header wins
        with suppress(DorbError, StopIteration):
            headed = layout._replace(columns=())
            if _text_columns(next(read_rows(path, wanted, headed)), side):
                layout = headed
    return read_rows(path, wanted, layout)


def _text_columns(header: Row, side: Side) -> list[str]:
    """Those that the user names, or that have the one usual name, with any numbers after it."""
    if side.columns:
        found = [reference_columns(header, name) for name in side.columns]
        return [name for names in found for name in names] if all(found) else []
    usual = [name for name in header.cells if _stem(name) in side.usual_names]
    return usual if len({*map(_stem, usual)}) == 1 else []


def _stem(name: str) -> str:
    return _NUMBER.sub("", name_key(name))


def _example(row: Row, names: Sequence[str], side: Side) -> Example:
    if all(find(row.cells, name) is MISSING for name in names):
        raise DorbError(f"{row.place} has no column {names[0]!r}, only {list_columns(row)}")
    others = {n: cell for n, cell in row.cells.items() if name_key(n) not in map(name_key, names)}
    extras = {**others, ALL_ROWS: [row.cells]}
    if side.flag == "--source-column":  # as `dorb prepare table` reads a source
        if is_chat(find(row.cells, names[0])):
            text, _, turns = read_chat(row, names[0], is_answered=True)
            return Example("", [text], extras | turns)
        return Example("", [text for name in names for text in texts_of(row, name)], extras)
    texts = [text.strip() for name in names for text in texts_of(row, name)]
    source = first_text(row.cells, side.source_names)
    match find(row.cells, names[0]):  # which may be a chat
        case [*_, {"role": "user"} | {"from": "human"}]:
            raise DorbError(f"{row.place} has a chat without an answer: end it with an empty one")
        case [*earlier, {"role": _} | {"from": _}] if earlier and side.source_names:
            source = first_text({"chat": earlier}, ["chat"])  # `source` may name its corpus
    return Example(source, texts, extras)


def read_lines_or_table(path: Path, side: Side) -> list[str] | dict[str, Example]:
    """The lines of a log or of plain text, or the rows of a table."""
    if splits := saved_splits(path):
        raise DorbError(f"{path} holds several splits: give one, such as {max(splits.values())}")
    is_named = is_table(path)
    if is_named and content_suffix(path) not in (".csv", ".tsv"):
        return _read_table(path, side)
    lines = list(read_lines(path, side.layout.encoding, allow_cr=is_named))
    rows = [line for line in lines if line.strip()][:LINES_TO_TELL]
    if not rows or is_generate_log(lines):
        return lines
    if side.is_plain:  # --plain may be meant for the other side, so a real header wins
        return _read_table(path, side) if is_named and _has_header(rows, side) else lines
    if any(line.lstrip().lower().startswith("<seg ") for line in lines):
        raise DorbError(
            f"{path} is WMT SGML or XML: give outputs as plain lines, and references as --data "
            "from `dorb prepare parallel`"
        )
    if sum(bool(_LEADING_SCORE.match(line)) for line in lines) > len(lines) / 2:
        raise DorbError(f"{path} has model scores before its outputs: give the whole log")
    try:
        if is_named or _has_header(rows, side) or are_rows(rows):
            return _read_table(path, side)
        if are_python(rows):
            raise DorbError(f"{path} holds Python's dicts or lists: write each with json.dumps")
        if are_quoted(rows):
            raise DorbError(f"{path} is quoted as CSV or JSON: end its name in .csv or .jsonl")
    except DorbError as error:
        raise DorbError(f"{error}. If its lines are the texts themselves, pass --plain") from error
    return lines


def _has_header(rows: Sequence[str], side: Side) -> bool:
    """A usual name alone on the first line may be an output of one word."""
    names = [name.strip('"') for name in _SEPARATOR.split(rows[0])]
    is_wide = len(names) > 1 and in_most_rows(map(_SEPARATOR.search, rows))
    return bool(side.columns or is_wide) and any(map(side.is_text_column, names))


def is_coco(path: Path, side: Side) -> bool:
    """Not if it also has a column of outputs: then it is a table, and `caption` its references."""
    if side.columns or content_suffix(path) != ".json":
        return False
    start = read_start(path, side.layout.encoding)
    keys = set(re.findall(r'"(\w+)"\s*:', start))
    is_results = start.startswith("[") and {"image_id", "caption"} <= keys
    return (is_results and keys.isdisjoint(OUTPUT_NAMES)) or bool(_ANNOTATIONS.match(start))


def read_results(path: Path, encoding: str) -> dict[str, str]:
    """The caption of each image id."""
    captions = _by_image(_load_json(path, encoding), path)
    for image, texts in captions.items():
        if len(texts) > 1:
            raise DorbError(f"{path} has {len(texts)} captions for image {image}, and needs one")
    return {image: text for image, (text,) in captions.items()}


def read_annotations(path: Path, encoding: str) -> list[Example]:
    """The images that have captions, in the order of the file's `images`."""
    content = _load_json(path, encoding)
    if not isinstance(content, dict) or "annotations" not in content:
        raise DorbError(f'{path} is not a COCO annotation file: it has no "annotations"')
    captions = _by_image(content["annotations"], path)
    try:
        listed = [as_id(str(image["id"])) for image in content.get("images", ())]
    except (KeyError, TypeError) as error:
        raise DorbError(f'{path}: "images" must list objects with an "id"') from error
    return [
        Example("", references, {"image_id": image})
        for image in dict.fromkeys([*listed, *captions])
        if (references := list(filter(None, captions.get(image, ()))))
    ]


def _load_json(path: Path, encoding: str) -> Any:
    with open_text(path, encoding) as file:
        text = file.read()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DorbError(f"{path} is not valid JSON: {error}") from error


def _by_image(entries: Any, path: Path) -> dict[str, list[str]]:
    if not isinstance(entries, list) or not entries:
        raise DorbError(f'{path} must list objects with an "image_id" and a "caption"')
    captions: dict[str, list[str]] = {}
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"image_id": int() | float() | str() as image, "caption": str(caption)}:
                captions.setdefault(as_id(str(image)), []).append(caption.strip())
            case _:
                raise DorbError(
                    f'{path}, entry {number} needs an "image_id" and a "caption" that is text, '
                    f"but is {reprlib.repr(entry)}"
                )
    return captions
