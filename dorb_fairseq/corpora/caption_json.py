"""Karpathy's JSON and COCO's annotations."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Raw, Struct, json

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.caption_lists import Entry
from dorb_fairseq.corpora.json_files import read_json
from dorb_fairseq.errors import DorbError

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
