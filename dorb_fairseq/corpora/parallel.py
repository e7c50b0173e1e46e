"""Parallel text: pairs a source file with its target files, or reads a WMT XML file."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.wmt_sgml import read_sgml
from dorb_fairseq.corpora.wmt_xml import read_wmt_xml
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import content_suffix, read_lines, read_start

logger = logging.getLogger(__name__)

_XML_START = re.compile(r"(<\?xml[^>]*>\s*)?<dataset[\s>]")
_SGML_STARTS = ("<srcset ", "<refset ")


def read_parallel(
    paths: Sequence[Path], source_lang: str, target_lang: str
) -> Iterator[Example | Dropped]:
    """Reads `SOURCE TARGET` pairs and XML files in order. A lone source has no references."""
    groups = _group(paths, source_lang, target_lang)
    for source, targets in groups.items():
        _refuse_swapped(source, "source", target_lang)
        for target in targets:
            _refuse_swapped(target, "target", source_lang)
    for first, targets in groups.items():
        if _is_xml(first):
            yield from read_wmt_xml(first, source_lang, target_lang)
            continue
        files = [first, *targets]
        # `source ref1 ref2 ref3` is an easy slip, and reads as two pairs.
        if len(paths) > 2 and not _is_named(first, source_lang):
            logger.warning("source %s, target %s", first, " and ".join(map(str, targets)))
        align = _align_by_id if all(map(_is_sgml, files)) else _align_by_position
        for sources, *references in align(files):
            if len(sources) > 1:
                raise DorbError(f"{first} repeats a segment id, so it is not a source file")
            yield Example("".join(sources), [text for texts in references for text in texts])


def _group(paths: Sequence[Path], source_lang: str, target_lang: str) -> dict[Path, list[Path]]:
    """Maps each source to its targets: naming a source again adds a reference."""
    groups: dict[Path, list[Path]] = {}
    remaining = iter(paths)
    for first in remaining:
        if _is_xml(first) or len(paths) == 1:
            groups.setdefault(first, [])
            continue
        second = next(remaining, None)
        if second is None or second == first or _is_xml(second):
            raise DorbError(f"{first} has no target file: give the files as SOURCE TARGET pairs")
        # A shell pattern such as `train.*` lists `de` before `en`, whatever the direction.
        if _is_named(first, target_lang) and _is_named(second, source_lang):
            first, second = second, first
        groups.setdefault(first, []).append(second)
    return groups


def _refuse_swapped(path: Path, role: str, other_lang: str) -> None:
    if _is_named(path, other_lang):
        raise DorbError(
            f"{path} is given as a {role} but is named as {other_lang} text: "
            "give the files as SOURCE TARGET pairs"
        )


def _is_named(path: Path, lang: str) -> bool:
    return bool(re.search(rf"[._]{lang}(\.(sgml?|txt|gz|xz|bz2))*$", path.name.lower()))


def _is_xml(path: Path) -> bool:
    return content_suffix(path) == ".xml" or bool(_XML_START.match(read_start(path)))


def _is_sgml(path: Path) -> bool:
    return content_suffix(path) in (".sgm", ".sgml") or read_start(path).startswith(_SGML_STARTS)


def _align_by_id(files: Sequence[Path]) -> Iterator[Sequence[list[str]]]:
    """SGML files may list their documents in different orders."""
    sides = [read_sgml(file) for file in files]
    for file, side in zip(files, sides, strict=True):
        if unmatched := side.keys() ^ sides[0].keys():
            document, number = min(unmatched)
            raise DorbError(
                f"{files[0]} has {len(sides[0])} segments and {file} has {len(side)}, "
                f"and only one has segment {number} of document {document!r}"
            )
    for key in sides[0]:
        yield [list(filter(None, side[key])) for side in sides]


def _align_by_position(files: Sequence[Path]) -> Iterator[Sequence[list[str]]]:
    """Blank rows count, except those that end every file."""
    blanks = 0
    for row in zip_longest(*map(_read_rows, files)):
        if not any(row):
            blanks += 1
            continue
        if None in row:
            sizes = (f"{file} has {sum(1 for _ in _read_rows(file))} lines" for file in files)
            raise DorbError(f"the sides differ in length: {', '.join(sizes)}")
        yield from ([[]] * len(files) for _ in range(blanks))
        blanks = 0
        yield row


def _read_rows(path: Path) -> Iterator[list[str]]:
    """Each line's or segment's texts: none if it is blank."""
    if _is_sgml(path):
        yield from (list(filter(None, texts)) for texts in read_sgml(path).values())
        return
    for number, text in enumerate(map(str.strip, read_lines(path))):
        if number == 0 and text.startswith(("<?xml", "<dataset", "<srcset", "<refset")):
            raise DorbError(f"{path} holds markup, and is not a file of WMT XML or SGML")
        yield [text] if text else []
