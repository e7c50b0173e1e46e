"""TMX, the translation memories that translators' tools and OPUS publish."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.safe_xml import in_language, read_elements, tag_of
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example

logger = logging.getLogger(__name__)

_CODES = [f"{{*}}{name}" for name in ("bpt", "ept", "it", "ph", "ut")]  # hold formatting, not text
_BREAK = re.compile(r"\s*(<(br|lb|tab)\b[^>]*>|\\(line|par|tab)\b)?\s*", re.IGNORECASE)


def read_tmx(path: Path, source_lang: str, target_lang: str) -> Iterator[Example | Dropped]:
    """An input for each wording of a unit's source, with all the unit's translations."""
    tags: set[str] = set()
    target_tags: set[str] = set()
    for unit in read_elements(path, "tu"):
        texts = {tuv: text for tuv in unit.iterchildren("{*}tuv") if (text := _read_text(tuv))}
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


def _read_text(tuv: etree._Element) -> str:
    text = ""
    for segment in tuv.iterchildren("{*}seg"):
        for code in list(segment.iter(_CODES)):
            is_break = code.get("type") == "lb" or _BREAK.fullmatch(code.text or "x")
            code.clear(keep_tail=True)
            code.text = " " if is_break else ""
        for part in segment.itertext():  # a code between two spaces leaves one
            text += part.lstrip(" ") if text.endswith(" ") else part
    return text.strip()
