"""Finds and reads each image's picture, or its ready-made region features.

Those are the bottom-up TSV files of Anderson et al., or an array file for each image.
"""

import base64
import logging
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from dorb_fairseq.corpora.captions import ImageName, as_key
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_byte_rows, require_paths

logger = logging.getLogger(__name__)

_NAMED = 5

ARRAY_SUFFIXES = (".npy", ".npz")
_ARRAY_NAMES = ("feat", "features", "x")  # as the common extraction scripts call them


def _walk(paths: Sequence[Path]) -> Iterator[str]:
    """The files, and those in the folders at any depth, through links and without hidden ones."""
    visited = set()
    require_paths(paths)
    for path in paths:
        if not path.is_dir():
            yield str(path)
        for folder, folders, files in os.walk(path, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (f"{folder}{os.sep}{name}" for name in sorted(files) if name[0] != ".")


def find_pictures(images: Sequence[ImageName], paths: Sequence[Path]) -> list[str]:
    files = defaultdict(list)
    for file in _walk(paths):
        files[as_key(Path(file).name)].append(file)
    lack = f"no file in {', '.join(map(str, paths))}"
    return _match_files(images, lambda i: files.get(as_key(PurePosixPath(i.file).name), []), lack)


def _match_files(
    images: Sequence[ImageName], candidates: Callable[[ImageName], list[str]], lack: str
) -> list[str]:
    """Each image's one file. A wrong pairing would train without complaint, so none is guessed."""
    owners: dict[str, str] = {}
    missing = []
    for image in images:
        files = candidates(image)
        if len(files) > 1:  # namesakes, which the folders in the image's name may tell apart
            folders = PurePosixPath(image.file).parent
            files = [
                f for f in files if folders.name and Path(f).parent.match(str(folders))
            ] or files
        if len(files) > 1:
            raise DorbError(f"the image {image.file} could be {files[0]} or {files[1]}: keep one")
        if not files:
            missing.append(image.file)
        elif (owner := owners.setdefault(files[0], image.file)) != image.file:
            raise DorbError(f"{files[0]} could be of the image {owner} or {image.file}")
    _require_none_missing(missing, len(images), lack)
    return list(owners)


def _require_none_missing(missing: Sequence[str], total: int, lack: str) -> None:
    if missing:
        raise DorbError(f"{lack} for {len(missing):,} of the {total:,} images: {some(missing)}")


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")


def read_picture(path: str | Path, size: int) -> Image.Image:
    """The whole picture, upright and in RGB, squeezed into a square. A crop would lose subjects."""
    try:
        with Image.open(path) as opened:
            opened.draft(None, (size, size))  # a large JPEG decodes far faster at a lower scale
            picture = ImageOps.exif_transpose(opened)
        if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            picture = picture.point(lambda level: level / 257)
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        return picture.convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
    except Image.UnidentifiedImageError as error:
        raise DorbError(f"{path} is not an image, or is damaged") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DorbError(f"cannot read the image {path}: {reason}") from error


class Regions(NamedTuple):
    image: str
    place: str  # where they were read, for messages
    values: np.ndarray  # [regions, width]


def read_features(images: Sequence[ImageName], paths: Sequence[Path]) -> Iterator[Regions]:
    """Every image's regions once, in whatever order reads the files just once."""
    arrays: dict[str, list[str]] = defaultdict(list)
    tables = []
    for path in map(Path, _walk(paths)):
        if path.suffix.lower() in ARRAY_SUFFIXES:
            arrays[as_key(path.stem)].append(str(path))
        elif path in paths or ".tsv" in path.name.lower():  # some are named .tsv.0
            tables.append(path)
    places = ", ".join(map(str, paths))
    if bool(arrays) == bool(tables):
        found = (
            "both TSV and array files: name one kind" if arrays else "no TSV, .npy or .npz files"
        )
        raise DorbError(f"--features {places} holds {found}")
    lack = f"no features in {places}"
    if tables:
        yield from _read_tables(images, tables, lack)
        return
    files = _match_files(
        images, lambda i: sorted(f for k in i.aliases() for f in arrays.get(k, ())), lack
    )
    for image, file in zip(images, files, strict=True):
        yield Regions(image.file, file, read_array(file))


def read_array(path: str | Path) -> np.ndarray:
    """[regions, width], from that, from a grid [rows, columns, width] or from one vector."""
    try:
        with Path(path).open("rb") as file:
            values = np.load(file, allow_pickle=False)
            if not isinstance(values, np.ndarray):
                names = [name for name in _ARRAY_NAMES if name in values] or values.files
                if len(names) != 1:
                    raise DorbError(
                        f"{path} holds the arrays {', '.join(values.files)}: "
                        f"call just one of them {' or '.join(_ARRAY_NAMES)}"
                    )
                values = np.asarray(values[names[0]])
    except DorbError:  # which is a ValueError too
        raise
    except OSError as error:
        raise DorbError(f"{path}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DorbError(f"{path} is damaged, or is not a NumPy array of numbers") from error
    if values.dtype.kind not in "fiu" or not 1 <= values.ndim <= 3 or not values.size:
        raise DorbError(
            f"{path} must hold numbers of shape (regions, width), "
            f"not {values.dtype} of shape {values.shape}"
        )
    return values.reshape(-1, values.shape[-1])


def _read_tables(images: Sequence[ImageName], tables: list[Path], lack: str) -> Iterator[Regions]:
    owners: dict[str, list[str]] = defaultdict(list)
    for image in images:
        for key in image.aliases():
            owners[key].append(image.file)
    missing = dict.fromkeys(image.file for image in images)
    repeated = []
    for place, fields in _rows(tables):
        files = owners.get(as_key(fields[0].decode(errors="replace")), [])
        if len(files) > 1:
            raise DorbError(f"{place} could be of the image {files[0]} or {files[1]}")
        for file in files:  # none for a header, or for an image that is not asked for
            if file in missing:
                del missing[file]
                yield Regions(file, place, _decode(fields, f"{place} ({file})"))
            else:
                repeated.append(file)
    _require_none_missing(list(missing), len(images), lack)
    if repeated:
        logger.warning("kept the first of several rows of features for %s", some(repeated))


def _rows(tables: list[Path]) -> Iterator[tuple[str, list[bytes]]]:
    """Rows run from an id to `num_boxes`, `boxes` and `features`, with any fields between."""
    for path in tables:
        for number, row in read_byte_rows(path):
            place, fields = f"{path}, line {number}", row.split(b"\t")
            if len(fields) < 4:
                raise DorbError(
                    f"{place} is not a row of bottom-up features: image_id, image_w, image_h, "
                    "num_boxes, boxes and features, with tabs between"
                )
            yield place, [field.strip(b'" ') for field in fields]


def _decode(fields: list[bytes], place: str) -> np.ndarray:
    text = fields[-1].removeprefix(b"b'").removesuffix(b"'")  # as Python 3's csv writes bytes
    try:
        boxes = int(as_key(fields[-3].decode()))
        values = np.frombuffer(base64.b64decode(text, validate=True), "<f4")
    except ValueError as error:
        raise DorbError(f"{place} is cut short or damaged: {error}") from error
    if boxes < 1 or not values.size or values.size % boxes:
        raise DorbError(f"{place} has {values.size:,} numbers, which do not fill {boxes} regions")
    return values.reshape(boxes, -1)
