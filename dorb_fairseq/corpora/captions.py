"""Images and their captions. An example's source is the name of its image file."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.caption_files import Entry, read_caption_json, read_caption_list
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, content_suffix, read_lines

# Karpathy's `restval` is the part of COCO's validation set that he left over for training.
_SPLITS = {"train": "train", "restval": "train", "test": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation", "dev"], "valid")
_HAS_WORD = re.compile(r"[^\W_]")
_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")  # File names write 42 as 042, and data frames as 42.0.


class ImageName(NamedTuple):
    file: str  # perhaps with folders, as in val2014/COCO_val2014_000000391895.jpg
    id: str

    @classmethod
    def of(cls, example: Example) -> "ImageName":
        return cls(example.source, example.extras["image_id"])

    def aliases(self) -> set[str]:
        """What a list or a feature file may call the image."""
        path = PurePosixPath(self.file)
        return set(map(as_key, (path.name, path.stem, self.id)))


def as_key(name: str) -> str:
    """Letter case, an id's leading zeros and the way that macOS stores accents do not count."""
    return unicodedata.normalize("NFC", as_id(name.strip())).casefold()


def as_id(text: str) -> str:
    number = _NUMBER.fullmatch(text)
    return number[1] if number else text


def read_captions(
    paths: Sequence[Path], split: str, image_list: Path | None = None, encoding: str = UTF8
) -> Iterator[Example | Dropped]:
    """The images that `image_list` names, or else those that the files put in `split`."""
    listed = _read_list(image_list, encoding) if image_list else {}
    missing, seen, marks = dict(listed), set(), set()
    for path in paths:
        for entry in _read_entries(path, encoding):
            if isinstance(entry, Dropped):
                yield entry
                continue
            example = _example(entry)
            keys = ImageName.of(example).aliases() if listed else set()
            if listed and listed.keys().isdisjoint(keys):
                yield Dropped("unlisted")
            elif not listed and _split_of(entry, path) not in (None, split):
                marks.add(str(entry.split))
            elif example.source in seen:
                raise DorbError(f"{path} lists the image {example.source} a second time")
            else:
                seen.add(example.source)
                for key in keys:
                    missing.pop(key, None)
                yield example
    files = ", ".join(map(str, paths))
    if missing:
        first, *others = missing.values()
        raise DorbError(
            f"{image_list} lists the image {first}, which is not in {files}"
            + (f" (nor are {len(others):,} more of its images)" if others else "")
        )
    if marks and not seen:
        raise DorbError(
            f"{files} has no image for --{split}, only for {', '.join(sorted(marks))}: "
            f"choose some with --{split}-list"
        )


def marked_splits(paths: Sequence[Path], encoding: str) -> set[str]:
    """The splits that Karpathy's files put images in. Empty if any image has none."""
    splits = set()
    for path in paths:
        for entry in _read_entries(path, encoding):
            if isinstance(entry, Dropped) or not (split := _split_of(entry, path)):
                return set()
            splits.add(split)
    return splits


def _read_entries(path: Path, encoding: str) -> Iterator[Entry | Dropped]:
    if path.is_dir():
        raise DorbError(f"{path} is a folder: give the file of captions, and images as --images")
    read = read_caption_json if content_suffix(path) == ".json" else read_caption_list
    return read(path, encoding)


def _example(entry: Entry) -> Example:
    file = entry.file.strip().replace("\\", "/")
    image_id = as_id(PurePosixPath(file).stem if entry.id is None else str(entry.id))
    texts = filter(_HAS_WORD.search, entry.captions)
    captions = [" ".join(text.replace("\0", " ").split()) for text in texts]
    return Example(file, captions, {"image_id": image_id})


def _split_of(entry: Entry, path: Path) -> str | None:
    if entry.split is None:
        return None
    if (split := _SPLITS.get(entry.split.strip().lower())) is None:
        raise DorbError(
            f"{path} puts {entry.file} in the split {entry.split!r}, "
            f"which is none of {', '.join(_SPLITS)}"
        )
    return split


def _read_list(path: Path, encoding: str) -> dict[str, str]:
    """Each name as it is written, by its key."""
    lines = read_lines(path, encoding, allow_cr=True)
    names = filter(None, (line.strip().strip('",; ') for line in lines))  # or as CSV
    listed = {as_key(re.split(r"[/\\]", name)[-1]): name for name in names}
    if not listed:
        raise DorbError(f"{path} lists no images")
    return listed
