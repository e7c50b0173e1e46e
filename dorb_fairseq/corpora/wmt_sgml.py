"""WMT's SGML test sets, used until 2020. Bare ampersands keep an XML parser from reading them."""

import re
from pathlib import Path
from xml.sax.saxutils import unescape

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import UTF8, read_lines

_DOC_OR_SEGMENT = re.compile(
    r"<doc\b(?P<doc>[^<>]*)>|<seg\b(?P<seg>[^<>]*)>(?P<text>.*?)(?P<end></seg>|(?=<seg\b)|\Z)",
    re.IGNORECASE | re.DOTALL,
)
_QUOTES = {"&quot;": '"', "&apos;": "'"}


def read_sgml(path: Path, encoding: str = UTF8) -> dict[tuple[str, str], list[str]]:
    """The texts of each (document id, segment id), in order: one for each reference set."""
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
