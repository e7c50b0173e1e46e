"""Finds a multilingual tokenizer's tag for a language: `de` is `de_DE` or `deu_Latn`."""

import re
from typing import Any

from dorb_fairseq.errors import DorbError

_NLLB_TAG = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")
_SAME_LANGUAGE = 5  # langcodes' distance between two regions. A related language is further.


def needs_languages(tokenizer: Any) -> bool:
    """Left unsaid, both of its languages would be English."""
    return hasattr(tokenizer, "tgt_lang") and not tokenizer.init_kwargs.get("tgt_lang")


def language_tags(tokenizer: Any) -> list[str]:
    listed = getattr(tokenizer, "lang_code_to_id", None)
    return list(listed or filter(_NLLB_TAG.fullmatch, tokenizer.get_added_vocab()))


def language_tag(tokenizer: Any, name: str, lang: str) -> str:
    import langcodes

    tags = language_tags(tokenizer)
    if langcodes.tag_is_valid(lang):
        tag = langcodes.closest_supported_match(lang, tags, _SAME_LANGUAGE)
        if tag:
            return tag
    raise DorbError(
        f"{name} is multilingual, and has no tag for the language {lang!r}: "
        f"give a --source-lang and a --target-lang such as {' or '.join(tags[:2])}"
    )
