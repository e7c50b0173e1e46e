"""Karpathy's JSON and COCO's annotations."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import ijson
from msgspec import Meta, Struct, ValidationError, convert

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.caption_lists import Entry
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes

_Record = TypeVar("_Record")
_Name = Annotated[str, Meta(pattern=r"\S")]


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


def read_caption_json(path: Path) -> Iterator[Entry | Dropped]:
    images = _items(path, "images")
    if (first := next(images, None)) is None:
        raise DorbError(f'{path} is neither Karpathy nor COCO JSON: it lists no "images"')
    is_karpathy = isinstance(first, dict) and ("sentences" in first or "filename" in first)
    return (_read_karpathy if is_karpathy else _read_coco)(path, chain([first], images))


def _read_karpathy(path: Path, images: Iterator[Any]) -> Iterator[Entry]:
    for image in _checked(images, _KarpathyImage, f"{path}, image"):
        yield Entry(
            f"{image.filepath.rstrip('/')}/{image.filename}" if image.filepath else image.filename,
            [s.raw or " ".join(s.tokens or ()) for s in image.sentences],
            image.imgid if image.cocoid is None else image.cocoid,
            image.split,
        )


def _read_coco(path: Path, images: Iterator[Any]) -> Iterator[Entry | Dropped]:
    captions = defaultdict(list)  # an image's captions may lie anywhere in the file
    for annotation in _checked(_items(path, "annotations"), _Annotation, f"{path}, annotation"):
        captions[str(annotation.image_id)].append(annotation.caption)
    for image in _checked(images, _CocoImage, f"{path}, image"):
        yield Entry(image.file_name, captions.pop(str(image.id), []), image.id)
    yield from (Dropped('not among the "images"') for _ in captions)


def _items(path: Path, key: str) -> Iterator[Any]:
    """Streams one list of a JSON object: parsed whole, Karpathy's COCO file takes gigabytes."""
    with open_bytes(path) as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            yield from ijson.items(file, f"{key}.item", use_float=True)
        except (ijson.JSONError, UnicodeDecodeError) as error:
            reason = re.split(r"\n|\\n", str(error))[0].removeprefix("b'")
            raise DorbError(f"{path} is not valid JSON in UTF-8: {reason}") from error


def _checked(items: Iterator[Any], kind: type[_Record], place: str) -> Iterator[_Record]:
    for number, item in enumerate(items, 1):
        try:
            yield convert(item, kind, strict=False)  # data frames write the id 42 as 42.0
        except ValidationError as error:
            raise DorbError(f"{place} {number}: {error}") from error
