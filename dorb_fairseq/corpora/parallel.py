"""Parallel text: a source file with its target files, or WMT XML or TMX, which hold both."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice, zip_longest
from pathlib import Path

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.parallel_markup import read_sgml, read_tmx, read_wmt_xml
from dorb_fairseq.corpora.safe_xml import root_name
from dorb_fairseq.corpora.text_or_table import LINES_TO_TELL, holds_table, table_error
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, content_suffix, read_lines, read_start
from dorb_fairseq.text.languages import language_of

logger = logging.getLogger(__name__)

_XML_READERS = {"tmx": read_tmx, "dataset": read_wmt_xml, ".tmx": read_tmx, ".xml": read_wmt_xml}
_SGML_START = re.compile(r"(<\?xml.*?>\s*<mteval>\s*)?<(src|ref)set ", re.I)  # IWSLT's is wrapped

_SIDE_WORD = re.compile(
    r"(?<![a-z])(?:(?P<source>src|source|orig(?:inal)?|complex)"
    r"|(?P<target>tgt|trg|dst|target|ref(?:erence)?[a-z]?|simp(?:le)?))(?![a-z])"
)
_ENDINGS = re.compile(r"\d*(\.(\d+|sgml?|xml|txt|tok|bpe|gz|xz|bz2))*$")
_ADVICE = "give SOURCE TARGET pairs, and for several references SOURCE REF1 SOURCE REF2"


def read_parallel(
    paths: Sequence[Path], source_lang: str, target_lang: str, encoding: str = UTF8
) -> Iterator[Example | Dropped]:
    """Reads XML files, and sources with their targets, in order. A lone source has none."""
    readers = {
        path: _XML_READERS.get(root_name(path)) or _XML_READERS.get(content_suffix(path))
        for path in paths
        if not _is_sgml(path, encoding)
    }
    texts = [path for path in paths if not readers.get(path)]
    for path in texts:
        if holds_table(path, encoding):
            raise table_error(path, target_lang)
    if len(texts) == 1 < len(paths):
        raise DorbError(f"{texts[0]} has no target file: give SOURCE TARGET pairs")
    groups = pair_files(texts, (source_lang, target_lang))
    for path in dict.fromkeys(paths):
        if read_xml := readers.get(path):
            yield from read_xml(path, source_lang, target_lang)
        elif path in groups:
            yield from read_aligned([path, *groups[path]], target_lang, encoding)


def read_aligned(files: Sequence[Path], lang: str, encoding: str) -> Iterator[Example]:
    """The first file holds the sources, and the others their references in `lang`."""
    if all(_is_sgml(file, encoding) for file in files):
        rows = _align_by_id(files, encoding)
    else:
        rows = _align_by_position(files, [_read_rows(file, lang, encoding) for file in files])
    for sources, *references in rows:
        if len(sources) > 1:
            raise DorbError(f"{files[0]} repeats a segment id, so it is not a source file")
        yield Example("".join(sources), [text for texts in references for text in texts])


def _is_sgml(path: Path, encoding: str) -> bool:
    is_named = content_suffix(path) in (".sgm", ".sgml")
    return is_named or bool(_SGML_START.match(read_start(path, encoding)))


def _align_by_id(files: Sequence[Path], encoding: str) -> Iterator[Sequence[list[str]]]:
    """SGML files may list their documents in different orders."""
    sides = [read_sgml(file, encoding) for file in files]
    for file, side in zip(files, sides, strict=True):
        if unmatched := side.keys() ^ sides[0].keys():
            document, number = min(unmatched)
            raise DorbError(
                f"{files[0]} has {len(sides[0])} segments and {file} has {len(side)}, "
                f"and only one has segment {number} of document {document!r}"
            )
    for key in sides[0]:
        yield [list(filter(None, side[key])) for side in sides]


def _align_by_position(
    files: Sequence[Path], sides: Sequence[Iterator[list[str]]]
) -> Iterator[Sequence[list[str]]]:
    """Blank rows count, except those that end every file."""
    blanks, ends = 0, dict[int, int]()
    for number, row in enumerate(zip_longest(*sides)):
        if None in row:
            ends = {i: number for i, texts in enumerate(row) if texts is None} | ends
        if not any(row):
            blanks += 1
            continue
        if ends:
            lengths = (ends.get(i, number + 1 + sum(1 for _ in s)) for i, s in enumerate(sides))
            sizes = (f"{file} has {n} lines" for file, n in zip(files, lengths, strict=True))
            raise DorbError(f"the sides differ in length: {', '.join(sizes)}")
        yield from ([[]] * len(files) for _ in range(blanks))
        blanks = 0
        yield row


def _read_rows(path: Path, lang: str, encoding: str) -> Iterator[list[str]]:
    """Each line's or segment's texts: none if it is blank."""
    if _is_sgml(path, encoding):
        yield from (list(filter(None, texts)) for texts in read_sgml(path, encoding).values())
        return
    lines = map(str.strip, read_lines(path, encoding))
    first = list(islice(lines, LINES_TO_TELL))  # a pipe could not be inspected earlier
    if "".join(first).startswith(("<?xml", "<!DOCTYPE", "<dataset", "<tmx", "<srcset", "<refset")):
        raise DorbError(f"{path} holds markup, and is not a file of WMT XML, SGML or TMX")
    if holds_table(path, encoding, first):
        raise table_error(path, lang)
    yield from ([text] if text else [] for text in chain(first, lines))


def pair_files(paths: Sequence[Path], langs: tuple[str, str]) -> dict[Path, list[Path]]:
    """Maps each source to its targets, by the files' order and names. A lone file has none."""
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
    """Groups adjacent files of one side: all named as targets, or differing only in a number."""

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
