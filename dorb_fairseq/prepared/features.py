"""What a folder for captioning holds: plain captions, and each image's region features.

The features are float16 rows in one file, which is read through a memory map.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import regex
from msgspec import Struct

from dorb_fairseq.corpora.captions import ImageName
from dorb_fairseq.corpora.image_files import Regions
from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.examples import read_examples
from dorb_fairseq.prepared.manifest import read_manifest, read_stored
from dorb_fairseq.text.normalise import tidy_spaces

FORMAT_VERSION = 1
_VALUES_FILE, _INDEX_FILE = "features.bin", "features.json"
_DTYPE = np.dtype("<f2")

_LOOSE_CLITIC = regex.compile(r"(?<=\w) (?=(?:'(?:s|m|d|re|ve|ll)|n't)\b)")  # Flickr's "dog 's"
_INSIDE_WORD = r"(?<=\w)['/-](?=\w)|(?<=\d)[.,:](?=\d)"
_PUNCTUATION = regex.compile(rf"(?!{_INSIDE_WORD}|[&%#@_])[\p{{P}}`]")


class _Index(Struct):
    width: int
    images: dict[str, tuple[int, int]]  # each image's first row, and its number of rows


def as_stored(regions: Regions) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = regions.values.astype(_DTYPE, order="C")
    if not np.isfinite(values).all():
        raise DorbError(
            f"the features of {regions.image} ({regions.place}) hold NaN, or a number beyond "
            f"±{int(np.finfo(_DTYPE).max):,}"
        )
    return values


def write_features(folder: Path, images: Iterable[Regions]) -> None:
    spans: dict[str, tuple[int, int]] = {}
    rows, width, first = 0, 0, ""
    with (folder / _VALUES_FILE).open("wb") as file:
        for regions in images:
            count, own_width = regions.values.shape
            name = f"{regions.image} ({regions.place})"
            width, first = width or own_width, first or name
            if own_width != width:
                raise DorbError(
                    f"the features of {name} have width {own_width}, and those of {first} {width}"
                )
            file.write(as_stored(regions).data)
            spans[regions.image] = (rows, count)
            rows += count
    with (folder / _INDEX_FILE).open("w", encoding="utf-8") as index:
        json.dump({"format_version": FORMAT_VERSION, "width": width, "images": spans}, index)


class FeatureStore:
    """Looks up an image's regions [regions, width] by its name, reading only those."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        index = read_stored(folder / _INDEX_FILE, _Index, FORMAT_VERSION)
        self.width, self._spans = index.width, index.images
        shape = (sum(count for _, count in self._spans.values()), self.width)
        path = folder / _VALUES_FILE
        if not path.is_file() or path.stat().st_size != np.prod(shape) * _DTYPE.itemsize:
            raise DorbError(f"{path} is missing or cut short: run `dorb prepare` again")
        self._values = np.memmap(path, _DTYPE, "r", shape=shape)

    def __getitem__(self, image: str) -> np.ndarray:
        start, count = self._spans[image]
        return self._values[start : start + count]

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        # Pickling the map would copy all of it into each spawned worker.
        return type(self), (self._folder,)


def plain_caption(caption: str) -> str:
    """Lower case, and no punctuation but what holds `dog's`, `t-shirt` or `3.5` together."""
    text = _LOOSE_CLITIC.sub("", caption.lower().replace("’", "'"))
    return tidy_spaces(_PUNCTUATION.sub(" ", text))


def list_images(folder: Path) -> list[ImageName]:
    """The images of all splits, each once."""
    ids: dict[str, str] = {}
    for split in read_manifest(folder).splits:
        for example in read_examples(folder, split):
            file, image_id = ImageName.of(example)
            if ids.setdefault(file, image_id) != image_id:
                raise DorbError(
                    f"the images with the ids {ids[file]} and {image_id} are both named {file}: "
                    "put its folder before each name"
                )
    return list(map(ImageName, ids, ids.values()))
