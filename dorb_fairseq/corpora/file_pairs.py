"""Tells by their order and names which files are sources, and which hold their references."""

import logging
import re
from collections.abc import Sequence
from itertools import groupby, zip_longest
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.text.languages import language_of

logger = logging.getLogger(__name__)

_SIDE_WORD = re.compile(
    r"(?<![a-z])(?:(?P<source>src|source|orig(?:inal)?|complex)"
    r"|(?P<target>tgt|trg|dst|target|ref(?:erence)?[a-z]?|simp(?:le)?))(?![a-z])"
)
_ENDINGS = re.compile(r"\d*(\.(\d+|sgml?|xml|txt|tok|bpe|gz|xz|bz2))*$")
_ADVICE = "give SOURCE TARGET pairs, and for several references SOURCE REF1 SOURCE REF2"


def pair_files(paths: Sequence[Path], langs: tuple[str, str]) -> dict[Path, list[Path]]:
    """Maps each source to its targets. A lone file is a source, and has none."""
    by_language = {path: _side_by_language(path, langs) for path in paths}
    sides = {path: by_language[path] or _side_by_word(path) for path in paths}
    if len(set(sides.values())) == 1:  # as with `simple.in simple.out`, the names tell nothing
        sides = dict.fromkeys(paths, "")
    groups: dict[Path, list[Path]] = {}
    runs = _runs(paths, sides)
    for first, second in zip_longest(runs[::2], runs[1::2], fillvalue=list[Path]()):
        if len(paths) > 1 and second in ([], first):
            raise DorbError(f"{first[0]} has no target file: {_ADVICE}")
        # A shell pattern lists `de` before `en`, and `ref0` before `src`, whatever the direction.
        if [by_language[run[0]] for run in (first, second) if run] == ["target", "source"] or (
            first[1:] and (sides[first[0]] == "target" or sides[second[0]] == "source")
        ):
            first, second = second, first
        if first[1:]:
            raise DorbError(
                f"{first[0]} and {first[1]} are named as one side: {_ADVICE}; "
                "if they are a pair, end their names in .src and .tgt"
            )
        for run, side, other in ((first, "source", langs[1]), (second, "target", langs[0])):
            if wrong := [path for path in run if by_language[path] not in ("", side)]:
                raise DorbError(
                    f"{wrong[0]} is given as a {side} but is named as {other} text: {_ADVICE}"
                )
        groups.setdefault(first[0], []).extend(second)
    for source, targets in groups.items():
        is_plain = sides[source] == "source" and all(sides[path] == "target" for path in targets)
        if targets and (sides[source] == "target" or not (is_plain or len(groups) == 1)):
            logger.warning("source %s, target %s", source, " and ".join(map(str, targets)))
    return groups


def _runs(paths: Sequence[Path], sides: dict[Path, str]) -> list[list[Path]]:
    """Neighbours that are one side: named as targets, or alike but for a number."""

    def family(path: Path) -> object:
        if sides[path] == "target":
            return "target"
        return re.sub(r"\d+", "0", str(path)) if path.is_file() else path  # not /dev/fd/63

    pairs = ({sides[path] for path in paths[i : i + 2]} for i in range(0, len(paths), 2))
    if len(paths) == 2 or len(sides) < len(paths) or all(p == {"source", "target"} for p in pairs):
        return [[path] for path in paths]
    return [list(run) for _, run in groupby(paths, family)]


def _side_by_language(path: Path, langs: tuple[str, str]) -> str:
    """By the end of the name, as in `train.de`, `de.txt` or `train.deu.tok.gz`."""
    stem = "." + _ENDINGS.sub("", path.name.lower())
    # Other tools spell a language in three letters, and `src` would be Sardinian.
    spelt = re.search(r"[._](?!src)([a-z]{3})$", stem)
    code = language_of(spelt[1]) if spelt else None
    is_source, is_target = (stem.endswith((f".{x}", f"_{x}")) or x == code for x in langs)
    return "" if is_source == is_target else "source" if is_source else "target"


def _side_by_word(path: Path) -> str:
    words = list(_SIDE_WORD.finditer(path.name.lower()))
    return str(words[-1].lastgroup) if words else ""
