"""COCO's results and annotation files."""

import json
import re
import reprlib
from pathlib import Path
from typing import Any

from dorb_fairseq.corpora.captions import as_id
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.text_files import OUTPUT_NAMES, Side
from dorb_fairseq.example import Example
from dorb_fairseq.files import content_suffix, open_text, read_start

_ANNOTATIONS = re.compile(r'\{.*"(images|annotations)"\s*:\s*\[', re.DOTALL)


def is_coco(path: Path, side: Side) -> bool:
    """Captions beside a column of outputs are a table's references."""
    if side.columns or content_suffix(path) != ".json":
        return False
    start = read_start(path, side.layout.encoding)
    keys = set(re.findall(r'"(\w+)"\s*:', start))
    is_results = start.startswith("[") and {"image_id", "caption"} <= keys
    return (is_results and keys.isdisjoint(OUTPUT_NAMES)) or bool(_ANNOTATIONS.match(start))


def read_results(path: Path, encoding: str) -> dict[str, str]:
    """The caption of each image id."""
    captions = _by_image(_load(path, encoding), path)
    for image, texts in captions.items():
        if len(texts) > 1:
            raise DorbError(f"{path} has {len(texts)} captions for image {image}, and needs one")
    return {image: text for image, (text,) in captions.items()}


def read_annotations(path: Path, encoding: str) -> list[Example]:
    """The images that have captions, in the order of the file's `images`."""
    content = _load(path, encoding)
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


def _load(path: Path, encoding: str) -> Any:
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
