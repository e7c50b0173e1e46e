"""What a language code means, however it is written, and how that language is written."""

import functools
import re
from enum import Enum

import langcodes

from dorb_fairseq.text.scripts import OTHER_UNSEGMENTED_SCRIPTS


class Writing(Enum):
    """What a metric must know of a script in order to find its words."""

    LATIN = "in Latin letters"
    MARKED = "in a script with vowel signs or joiners"  # such as Hindi's and Persian's
    OTHER_SPACED = "not in Latin letters"
    CHINESE = "in Chinese"
    JAPANESE = "in Japanese"
    OTHER_UNSPACED = "in a script without spaces"


SPACED = frozenset({Writing.LATIN, Writing.MARKED, Writing.OTHER_SPACED})
UNSPACED = frozenset(Writing) - SPACED
NOT_ENGLISH = frozenset(Writing) - {Writing.LATIN}

_UNSPACED_SCRIPTS = {
    **dict.fromkeys(["Hani", "Hans", "Hant", "Hanb", "Bopo"], Writing.CHINESE),
    **dict.fromkeys(["Jpan", "Hira", "Kana", "Hrkt"], Writing.JAPANESE),
    **dict.fromkeys(OTHER_UNSEGMENTED_SCRIPTS, Writing.OTHER_UNSPACED),
}
# Tables often spell a language out. Other names need no code, as all are scored alike.
_CODES = {
    "english": "en",
    "cantonese": "yue",
    "chinese": "zh",
    "mandarin": "zh",
    "japanese": "ja",
    "korean": "ko",
    "thai": "th",
    "khmer": "km",
    "burmese": "my",
    "tibetan": "bo",
    "dzongkha": "dz",
}


@functools.lru_cache(1024)
def language_of(code: str) -> str:
    """`zh` for `ZH`, `zh_CN`, `zho_Hans`, `cmn`, `Simplified Chinese` or a tag such as `<2zh>`.

    Any other name stands for itself. A script stays only if it changes how words are found, as in
    `th-Latn`.
    """
    code = code.strip().lower()
    if name := next((word for word in re.findall("[a-z]+", code) if word in _CODES), None):
        return _CODES[name]
    first, *rest = re.split(r"[-_]", code.removeprefix("<2").strip("<>[]_"))
    if not re.fullmatch("[a-z]{2,3}", first):
        return first
    language = langcodes.Language.get(first).prefer_macrolanguage().language or first
    tagged = f"{language}-{rest[0].title()}" if rest and len(rest[0]) == 4 else language
    return tagged if unspaced_writing(tagged) != unspaced_writing(language) else language


def unspaced_writing(lang: str) -> Writing | None:
    """None for a language that puts spaces between its words, and for one that is unknown."""
    try:
        return _UNSPACED_SCRIPTS.get(langcodes.Language.get(lang).maximize().script or "")
    except ValueError:
        return None
