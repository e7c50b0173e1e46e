"""Finds the file of each image, or of its features, and reads pictures as people see them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from PIL import Image, ImageOps

from dorb_fairseq.corpora.captions import ImageName, as_key
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import require_paths

_NAMED = 5


def walk(paths: Sequence[Path]) -> Iterator[str]:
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
    for file in walk(paths):
        files[as_key(Path(file).name)].append(file)
    lack = f"no file in {', '.join(map(str, paths))}"
    return match_files(images, lambda i: files.get(as_key(PurePosixPath(i.file).name), []), lack)


def match_files(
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
    require_none_missing(missing, len(images), lack)
    return list(owners)


def require_none_missing(missing: Sequence[str], total: int, lack: str) -> None:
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
