"""WebNLG's XML (2017, 2020, 2023 and enriched), and its triples as the text that a model reads."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import regex
from lxml import etree

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.safe_xml import in_language, read_elements, tag_of, tags_any, text_of
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import find_files
from dorb_fairseq.limits import example_excess

logger = logging.getLogger(__name__)

ROLE_MARKERS = ("<subject>", "<predicate>", "<object>")

_LITERAL = regex.compile(r'^"(.*)"')
_CAMEL_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_LONE_CAPITAL = regex.compile(r"(?<= )\p{Lu}(?!\p{Lu})")


def read_webnlg(paths: Sequence[Path], lang: str) -> Iterator[Example | Dropped]:
    """Reads files and folders in order, with the texts in `lang` as references."""
    files = [file for path in paths for file in find_files(path, ".xml")]
    # Beside its translations, WebNLG leaves the English texts without a language.
    untagged = "en" if lang == "en" or tags_any(files, "entry", "lex") else lang
    read = partial(_read_file, lang=lang, untagged=untagged)
    for file, fuller in zip(files, _fuller_copies(files, read), strict=True):
        if fuller is None:
            yield from read(file)
        else:
            logger.warning("skipping %s: all its entries and texts are in %s", file, fuller)
            yield from (Dropped("repeated in another file") for _ in read(file))


def _fuller_copies(
    files: Sequence[Path], read: Callable[[Path], Iterator[Example]]
) -> list[Path | None]:
    """For each file, another that makes it redundant.

    The official test folders hold the test set, a copy without texts and, in 2017, its unseen part.
    """
    if len(files) == 1:
        return [None]
    contents = [
        {hash((e.source, text)) for e in read(file) for text in ("", *e.references)}
        for file in files
    ]
    fullest_first = sorted(range(len(files)), key=lambda i: -len(contents[i]))
    holders = (next(i for i in fullest_first if content <= contents[i]) for content in contents)
    return [None if holder == i else files[holder] for i, holder in enumerate(holders)]


def _read_file(path: Path, lang: str, untagged: str) -> Iterator[Example]:
    languages: set[str] = set()
    found = False
    for entry in read_elements(path, "entry"):
        triples = _read_triples(entry, path)
        texts = entry.findall("lex")
        for lex in texts:  # only the releases write lang="", and only for English
            lex.set("lang", tag_of(lex, "en" if "lang" in lex.attrib else untagged))
        languages.update(map(tag_of, texts))
        chosen = in_language(texts, lang)
        found |= bool(chosen)
        references = [text for lex in chosen if (text := _read_text(lex, path))]
        extras = {"triples": triples, "category": entry.get("category", "")}
        example = Example(linearise(triples), references, extras)
        if excess := example_excess(example):
            raise DorbError(f"{path}, line {entry.sourceline}: the entry {excess}")
        yield example
    if languages and not found:
        raise DorbError(
            f"{path} has texts in {', '.join(sorted(languages))} but none in {lang}: "
            f'set --lang, or mark its texts lang="{lang}"'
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


def parse_triple(text: str) -> list[str]:
    """Splits `subject | predicate | object`. Where bars are spaced, a bare one is text."""
    parts = text.split(" | ")
    parts = [part.strip() for part in (parts if len(parts) == 3 else text.split("|"))]
    if len(parts) != 3 or not all(parts):
        raise DorbError(f"{text.strip()!r} is not a triple: write subject | predicate | object")
    return parts


def linearise(triples: Iterable[Sequence[str]]) -> str:
    """Marks each role, and spells names as a text would."""
    return " ".join(
        f"{marker} {_as_words(name)}"
        for subject, predicate, value in triples
        for marker, name in zip(
            ROLE_MARKERS, (subject, _split_camel_case(predicate), value), strict=True
        )
    )


def _as_words(name: str) -> str:
    # Quotes mark a literal, and texts leave them out.
    return " ".join(_LITERAL.sub(r"\1", name).replace("_", " ").split())


def _split_camel_case(predicate: str) -> str:
    """Only for predicates: an entity such as DeKalb must reach the output as it is."""
    spaced = _CAMEL_HUMP.sub(" ", predicate)
    return _LONE_CAPITAL.sub(lambda capital: capital[0].lower(), spaced)
