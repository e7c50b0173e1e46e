"""Streams XML without expanding entities or reaching the network, and picks texts by language."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from lxml import etree

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes
from dorb_fairseq.limits import MAX_XML_DEPTH

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_parse = partial(etree.iterparse, resolve_entities=False, no_network=True, remove_comments=True)


def root_name(path: Path) -> str:
    """Empty if the file is not XML, and for a pipe, which can be read only once."""
    if path.is_file():
        with open_bytes(path) as file, suppress(etree.XMLSyntaxError):
            for _, root in _parse(file, events=["start"]):
                return str(root.tag).rpartition("}")[2]
    return ""


def read_elements(path: Path, tag: str) -> Iterator[etree._Element]:
    """Yields each `tag` element, and frees it when the next is asked for."""
    found = False
    with open_bytes(path) as file:
        events = _parse(file, tag=f"{{*}}{tag}")
        try:
            for _, element in events:
                for entity in element.iter(etree.Entity):
                    raise DorbError(
                        f"{path}, line {entity.getparent().sourceline}: "
                        f"the entity {entity.text} is not expanded; write its text in place"
                    )
                found = True
                yield element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        except etree.XMLSyntaxError as error:
            # After an undefined entity, only the log has the real cause.
            logged = (
                (entry.line, entry.message) for entry in events.error_log.filter_from_errors()
            )
            line, cause = next(logged, (1, error.msg))
            if cause.startswith("Excessive depth"):  # libxml2's message names a parser option
                cause = f"elements nest deeper than the limit of {MAX_XML_DEPTH}"
            if "encoding" in cause.lower() or cause.startswith(
                "Blank needed"
            ):  # UTF-16 wrongly declared
                cause += ": the encoding must be what the first line declares, or else UTF-8"
            raise DorbError(f"{path}, line {line}: broken XML: {cause}") from error
    if not found:
        raise DorbError(f"{path} holds no <{tag}> element; is it in another format?")


def text_of(element: etree._Element) -> str:
    """An element's text on one line: line breaks in XML are only layout."""
    lines = (line.strip() for line in "".join(element.itertext()).split("\n"))
    return " ".join(filter(None, lines))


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
