"""What each protocol does to a text before it is scored."""

import re
from collections.abc import Sequence
from itertools import pairwise

from unidecode import unidecode

from dorb_fairseq.rewards.tokenizers.ptb import caption_words, ptb_tokens

_WEBNLG_TOKEN = re.compile(r"\w+|\S")
_TOKENISED_END = re.compile(r" [^\w\s]+\s*$")
_CLINGING_PUNCTUATION = re.compile(r"[^\W\d](?:[,;:] |'s\b)")


def webnlg_output(text: str) -> str:
    return " ".join(_WEBNLG_TOKEN.findall(unidecode(text).lower()))


def webnlg_reference(text: str) -> str:
    """The organisers fold references to ASCII after splitting, and outputs before."""
    return unidecode(" ".join(_WEBNLG_TOKEN.findall(text)).lower()).lower()


def captions(texts: Sequence[str]) -> list[str]:
    return [" ".join(caption_words(*pair)) for pair in pairwise([*texts, ""])]


def question(text: str) -> str:
    """Tokenising twice would split further, as `AT&T` stays whole and `at&t` does not."""
    is_tokenised = (
        text == text.lower()
        and _TOKENISED_END.search(text)
        and not _CLINGING_PUNCTUATION.search(text)
    )
    return text.strip() if is_tokenised else " ".join(ptb_tokens(text)).lower()
