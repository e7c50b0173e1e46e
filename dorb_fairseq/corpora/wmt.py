"""WMT's test sets: XML since 2021, and before that SGML, which no XML parser can read."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import unescape

from lxml import etree

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.safe_xml import in_language, read_elements, tags_any, text_of
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, read_lines
from dorb_fairseq.limits import example_excess

_DOC_OR_SEGMENT = re.compile(
    r"<doc\b(?P<doc>[^<>]*)>|<seg\b(?P<seg>[^<>]*)>(?P<text>.*?)(?P<end></seg>|(?=<seg\b)|\Z)",
    re.IGNORECASE | re.DOTALL,
)
_QUOTES = {"&quot;": '"', "&apos;": "'"}


def read_wmt_xml(path: Path, source_lang: str, target_lang: str) -> Iterator[Example | Dropped]:
    """Reads the documents of one direction. System outputs (`<hyp>`) are ignored."""
    found = False
    # Where other references name their language, one that does not could be in any.
    untagged = "" if tags_any([path], "doc", "ref") else target_lang
    for doc in read_elements(path, "doc"):
        source = doc.find("src")
        if source is None:
            raise DorbError(f"{path}, line {doc.sourceline}: the <doc> has no <src>")
        sources = _segments(source, path)
        references = in_language(doc.findall("ref"), target_lang, untagged)
        has_source = in_language([source], source_lang, source_lang)
        if not has_source or (not references and doc.find("ref") is not None):
            yield from (Dropped("in another language pair") for _ in sources)
            continue
        found = True
        if "testsuite" in doc.attrib:  # not part of the test set that sacreBLEU scores
            yield from (Dropped("in a test suite") for _ in sources)
            continue
        translations = [_segments(reference, path) for reference in references]
        for reference, texts in zip(references, translations, strict=True):
            if strays := [number for number in texts if number not in sources]:
                raise DorbError(
                    f"{path}, line {reference.sourceline}: "
                    f"the <ref> has a segment {min(strays)} that its <src> lacks"
                )
        for number, text in sources.items():
            example = Example(text, [texts[number] for texts in translations if texts.get(number)])
            if excess := example_excess(example):
                raise DorbError(f"{path}, line {doc.sourceline}: segment {number} {excess}")
            yield example
    if not found:
        raise DorbError(
            f"{path} has no document from {source_lang} to {target_lang}; "
            "check --source-lang and --target-lang"
        )


def _segments(side: etree._Element, path: Path) -> dict[str, str]:
    texts = {}
    for segment in side.iter("seg"):
        number = segment.get("id")
        if number is None or number in texts:
            raise DorbError(f"{path}, line {segment.sourceline}: a <seg> needs an id of its own")
        texts[number] = text_of(segment)
    return texts


def read_sgml(path: Path, encoding: str = UTF8) -> dict[tuple[str, str], list[str]]:
    """The texts of each (document id, segment id), in order: one for each reference set.

    By pattern, since these files hold bare ampersands.
    """
    content = "\n".join(read_lines(path, encoding))
    segments: dict[tuple[str, str], list[str]] = {}
    document = ""
    for match in _DOC_OR_SEGMENT.finditer(content):
        if match["doc"] is not None:
            document = _attribute(match["doc"], "docid")
            continue
        number = _attribute(match["seg"], "id")
        if not (number and match["end"]):
            line = content.count("\n", 0, match.start()) + 1
            raise DorbError(f"{path}, line {line}: a <seg> needs an id and a closing </seg>")
        text = " ".join(line.strip() for line in match["text"].strip().split("\n"))
        segments.setdefault((document, number), []).append(unescape(text, _QUOTES))
    if not segments:
        raise DorbError(f"{path} holds no <seg> element; is it in another format?")
    return segments


def _attribute(attributes: str, name: str) -> str:
    match = re.search(rf"""\b{name}\s*=\s*("[^"]*"|'[^']*'|\S+)""", attributes, re.IGNORECASE)
    return match[1].strip("\"'") if match else ""
