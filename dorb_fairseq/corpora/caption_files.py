"""The formats of captions: Flickr's list (`NAME#0<tab>TEXT`), Karpathy's JSON and COCO's."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import DecodeError, Meta, Raw, Struct, json

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.json_files import read_json
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_sheet_lines

_FILE_NAME = re.compile(r"(.+\.[A-Za-z]\w{1,3})(?:\.\d+)?(?:#\d+)?")  # Flickr8k has one NAME.1#0
_HEADER = re.compile(r"(?:image|file)\w*\W+(\w+_number\W+)?(?:caption|comment)\W*", re.IGNORECASE)
_NUMBER = re.compile(r"^\s*\d+\W")  # one line of Flickr30k has only spaces after it
# As a spreadsheet quotes a cell of TSV. Flickr's own marks have a space beside them.
_QUOTED = re.compile(r'"(?:[^"]*(?:""[^"]*)+|[^", ][^",]*,[^"]*)"')

_Name = Annotated[str, Meta(pattern=r"\S")]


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
        elif match := _FILE_NAME.fullmatch(name.strip()):
            _check_width(fields[1 + is_numbered :], separator, place)
            captions[match[1]].append(_NUMBER.sub("", caption) if is_numbered else caption)
        elif row:
            raise DorbError(
                f"{place} is not an image's file name and then a caption, or the header "
                f"image,caption (JSON is read from a file named .json): {row[:60]!r}"
            )
    yield from map(Entry, captions, captions.values())


def _check_width(caption: list[str], separator: str, place: str) -> None:
    """Refuses an extra column. Only a tab or a number shows one: commas may be a caption's."""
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


class _Sentence(Struct):
    raw: str | None = None
    tokens: list[str] | None = None

    def __post_init__(self) -> None:
        if self.raw is None and self.tokens is None:
            raise ValueError("A sentence has neither `raw` nor `tokens`")


class _KarpathyImage(Struct):
    filename: _Name
    sentences: list[_Sentence]
    split: str
    filepath: str = ""
    cocoid: int | str | None = None
    imgid: int | str | None = None


class _CocoImage(Struct):
    id: int | str
    file_name: _Name


class _Annotation(Struct):
    image_id: int | str
    caption: str


class _Document(Struct):
    """Its items stay unparsed: parsed whole, Karpathy's COCO file takes gigabytes."""

    images: list[Raw] = []
    annotations: list[Raw] = []


def read_caption_json(path: Path, encoding: str) -> Iterator[Entry | Dropped]:
    document = read_json(path, _Document | list[Raw], encoding)
    if isinstance(document, list) or not document.images:
        raise DorbError(f'{path} is neither Karpathy nor COCO JSON: it lists no "images"')
    images = partial(_checked, document.images, place=f"{path}, image")
    if next(images(dict[str, Raw])).keys() & {"sentences", "filename"}:
        yield from map(_karpathy_entry, images(_KarpathyImage))
        return
    captions = defaultdict(list)  # an image's captions may lie anywhere in the file
    for annotation in _checked(document.annotations, _Annotation, f"{path}, annotation"):
        captions[str(annotation.image_id)].append(annotation.caption)
    for image in images(_CocoImage):
        yield Entry(image.file_name, captions.pop(str(image.id), []), image.id)
    yield from (Dropped('not among the "images"') for _ in captions)


def _karpathy_entry(image: _KarpathyImage) -> Entry:
    return Entry(
        f"{image.filepath.rstrip('/')}/{image.filename}" if image.filepath else image.filename,
        [s.raw or " ".join(s.tokens or ()) for s in image.sentences],
        image.imgid if image.cocoid is None else image.cocoid,
        image.split,
    )


def _checked(items: list[Raw], kind: Any, place: str) -> Iterator[Any]:
    decoder = json.Decoder(kind, strict=False)  # data frames write the id 42 as 42.0
    for number, item in enumerate(items, 1):
        try:
            yield decoder.decode(item)
        except DecodeError as error:
            raise DorbError(f"{place} {number}: {error}") from error
