"""Streams XML without expanding entities or reaching the network."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from lxml import etree

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes
from dorb_fairseq.limits import MAX_XML_DEPTH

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
            if cause.startswith("Excessive depth"):  # whose advice is for programmers
                cause = f"elements nest deeper than the limit of {MAX_XML_DEPTH}"
            if "encoding" in cause.lower() or cause.startswith("Blank needed"):  # a false UTF-16
                cause += ": the encoding must be what the first line declares, or else UTF-8"
            raise DorbError(f"{path}, line {line}: broken XML: {cause}") from error
    if not found:
        raise DorbError(f"{path} holds no <{tag}> element; is it in another format?")


def text_of(element: etree._Element) -> str:
    """An element's text on one line: line breaks in XML are only layout."""
    lines = (line.strip() for line in "".join(element.itertext()).split("\n"))
    return " ".join(filter(None, lines))
