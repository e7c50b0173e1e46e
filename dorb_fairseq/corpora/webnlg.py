"""WebNLG's XML: the 2017 challenge, releases 2 and 3, and the enriched release."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from lxml import etree

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.safe_xml import read_elements, text_of
from dorb_fairseq.corpora.triples import linearise, parse_triple
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import find_files
from dorb_fairseq.limits import example_excess

logger = logging.getLogger(__name__)


def read_webnlg(paths: Sequence[Path], lang: str) -> Iterator[Example | Dropped]:
    """Reads files and folders in order, with the texts in `lang` as references."""
    files = [file for path in paths for file in find_files(path, ".xml")]
    for file, fuller in zip(files, _fuller_copies(files, lang), strict=True):
        if fuller is None:
            yield from _read_file(file, lang)
        else:
            logger.warning("skipping %s: all its entries and texts are in %s", file, fuller)
            yield from (Dropped("repeated in another file") for _ in _read_file(file, lang))


def _fuller_copies(files: Sequence[Path], lang: str) -> list[Path | None]:
    """For each file, another that makes it redundant.

    The official test folders hold the test set, a copy without texts and, in 2017, its unseen part.
    """
    if len(files) == 1:
        return [None]
    contents = [
        {hash((e.source, text)) for e in _read_file(file, lang) for text in ("", *e.references)}
        for file in files
    ]
    fullest_first = sorted(range(len(files)), key=lambda i: -len(contents[i]))
    holders = (next(i for i in fullest_first if content <= contents[i]) for content in contents)
    return [None if holder == i else files[holder] for i, holder in enumerate(holders)]


def _read_file(path: Path, lang: str) -> Iterator[Example]:
    languages: set[str] = set()
    for entry in read_elements(path, "entry"):
        triples = _read_triples(entry, path)
        references = []
        for lex in entry.iterfind("lex"):
            language = (lex.get("lang") or lang).lower()
            languages.add(language)
            text = _read_text(lex, path)
            if text and language == lang:
                references.append(text)
        extras = {"triples": triples, "category": entry.get("category", "")}
        example = Example(linearise(triples), references, extras)
        if excess := example_excess(example):
            raise DorbError(f"{path}, line {entry.sourceline}: the entry {excess}")
        yield example
    if languages and lang not in languages:
        raise DorbError(
            f"{path} has texts in {', '.join(sorted(languages))} but none in {lang}; set --lang"
        )


def _read_text(lex: etree._Element, path: Path) -> str:
    # The enriched release puts the text in a child, beside its templates.
    element = lex.find("text") if len(lex) else lex
    if element is None:
        raise DorbError(f"{path}, line {lex.sourceline}: the <lex> holds elements but no <text>")
    return text_of(element)


def _read_triples(entry: etree._Element, path: Path) -> list[list[str]]:
    triples = []
    for element in entry.iterfind("modifiedtripleset/mtriple"):
        try:
            triples.append(parse_triple(text_of(element)))
        except DorbError as error:
            raise DorbError(f"{path}, line {element.sourceline}: {error}") from error
    if not triples:
        raise DorbError(
            f"{path}, line {entry.sourceline}: the entry has no <mtriple> in a <modifiedtripleset>"
        )
    return triples
