"""Picks the texts of one language where XML holds several."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lxml import etree

from dorb_fairseq.corpora.safe_xml import read_elements

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def tag_of(element: etree._Element, default: str = "") -> str:
    tag = element.get(_XML_LANG) or element.get("lang") or ""
    return (tag.strip() or default).lower().replace("_", "-")


def in_language(
    elements: Sequence[etree._Element], lang: str, default: str = ""
) -> list[etree._Element]:
    """Those with just this tag, or else a wider or narrower one: `en-us` is `en`, not `en-gb`."""
    wanted = f"{lang.lower().replace('_', '-')}-"
    tagged = [(f"{tag_of(element, default)}-", element) for element in elements]
    exact = [element for tag, element in tagged if tag == wanted]
    return exact or [e for tag, e in tagged if tag.startswith(wanted) or wanted.startswith(tag)]


def tags_any(paths: Iterable[Path], parent: str, child: str) -> bool:
    """Whether any such child has a language. A pipe, which cannot be read twice, might."""
    return any(
        not path.is_file()
        or any(tag_of(e) for found in read_elements(path, parent) for e in found.iterfind(child))
        for path in paths
    )
