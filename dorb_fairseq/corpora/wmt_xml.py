"""WMT's XML test sets, used since 2021: each document holds its source and its references."""

from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.safe_xml import read_elements, text_of
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.limits import example_excess


def read_wmt_xml(path: Path, source_lang: str, target_lang: str) -> Iterator[Example | Dropped]:
    """Reads the documents of one direction. System outputs (`<hyp>`) are ignored."""
    found = False
    for doc in read_elements(path, "doc"):
        source = doc.find("src")
        if source is None:
            raise DorbError(f"{path}, line {doc.sourceline}: the <doc> has no <src>")
        sources = _segments(source, path)
        references = [ref for ref in doc.iterfind("ref") if _is_in(ref, target_lang)]
        if not _is_in(source, source_lang) or (not references and doc.find("ref") is not None):
            yield from (Dropped("in another language pair") for _ in sources)
            continue
        found = True
        if "testsuite" in doc.attrib:  # not part of the test set that sacreBLEU scores
            yield from (Dropped("in a test suite") for _ in sources)
            continue
        translations = [_segments(reference, path) for reference in references]
        for reference, texts in zip(references, translations, strict=True):
            if strays := texts.keys() - sources.keys():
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


def _is_in(side: etree._Element, lang: str) -> bool:
    return bool(side.get("lang", lang).lower() == lang)


def _segments(side: etree._Element, path: Path) -> dict[str, str]:
    texts = {}
    for segment in side.iter("seg"):
        number = segment.get("id")
        if number is None or number in texts:
            raise DorbError(f"{path}, line {segment.sourceline}: a <seg> needs an id of its own")
        texts[number] = text_of(segment)
    return texts
