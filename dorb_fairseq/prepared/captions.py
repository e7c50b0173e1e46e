"""Captions as a model writes them, and the images that a prepared folder names."""

from pathlib import Path

import regex

from dorb_fairseq.corpora.captions import ImageName
from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.examples import read_examples
from dorb_fairseq.prepared.manifest import read_manifest
from dorb_fairseq.prepared.vocabulary import tidy_spaces

_LOOSE_CLITIC = regex.compile(r"(?<=\w) (?=(?:'(?:s|m|d|re|ve|ll)|n't)\b)")  # Flickr's "dog 's"
_INSIDE_WORD = r"(?<=\w)['/-](?=\w)|(?<=\d)[.,:](?=\d)"
_PUNCTUATION = regex.compile(rf"(?!{_INSIDE_WORD}|[&%#@_])[\p{{P}}`]")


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
