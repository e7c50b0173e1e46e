"""Parallel text in markup: WMT's XML (since 2021) and SGML, and TMX translation memories."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import unescape

from lxml import etree

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.safe_xml import in_language, read_elements, tag_of, tags_any, text_of
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, read_lines
from dorb_fairseq.limits import example_excess

logger = logging.getLogger(__name__)

_DOC_OR_SEGMENT = re.compile(
    r"<doc\b(?P<doc>[^<>]*)>|<seg\b(?P<seg>[^<>]*)>(?P<text>.*?)(?P<end></seg>|(?=<seg\b)|\Z)",
    re.IGNORECASE | re.DOTALL,
)
_QUOTES = {"&quot;": '"', "&apos;": "'"}

_CODES = [f"{{*}}{name}" for name in ("bpt", "ept", "it", "ph", "ut")]  # hold formatting, not text
_BREAK = re.compile(r"\s*(<(br|lb|tab)\b[^>]*>|\\(line|par|tab)\b)?\s*", re.IGNORECASE)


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


def read_tmx(path: Path, source_lang: str, target_lang: str) -> Iterator[Example | Dropped]:
    """An input for each wording of a unit's source, with all the unit's translations."""
    tags: set[str] = set()
    target_tags: set[str] = set()
    for unit in read_elements(path, "tu"):
        texts = {tuv: text for tuv in unit.iterchildren("{*}tuv") if (text := _unit_text(tuv))}
        tags.update(map(tag_of, texts))
        sources = in_language(list(texts), source_lang)
        targets = in_language(list(texts), target_lang)
        if both := set(sources) & set(targets):  # within one language, the first is the source
            sources = [tuv for tuv in sources if tuv not in both] or sources[:1]
            targets = [tuv for tuv in targets if tuv is not sources[0]]
        if not (sources and targets):
            yield Dropped(f"with no {target_lang if sources else source_lang} text")
            continue
        target_tags.update(map(tag_of, targets))
        references = list(dict.fromkeys(map(texts.__getitem__, targets)))
        for source in dict.fromkeys(map(texts.__getitem__, sources)):
            yield Example(source, references)
    if not target_tags:
        raise DorbError(
            f"{path} has no unit from {source_lang} to {target_lang}, and its languages are "
            f"{', '.join(sorted(filter(None, tags))) or 'unnamed'}: "
            "check --source-lang and --target-lang"
        )
    if len(target_tags) > 1:  # zh-cn and zh-tw do not even share a script
        mixed = " and ".join(sorted(target_tags))
        logger.warning("%s: the references mix %s; --target-lang can name one", path, mixed)


def _unit_text(tuv: etree._Element) -> str:
    text = ""
    for segment in tuv.iterchildren("{*}seg"):
        for code in list(segment.iter(_CODES)):
            is_break = code.get("type") == "lb" or _BREAK.fullmatch(code.text or "x")
            code.clear(keep_tail=True)
            code.text = " " if is_break else ""
        for part in segment.itertext():  # a code between two spaces leaves one
            text += part.lstrip(" ") if text.endswith(" ") else part
    return text.strip()
