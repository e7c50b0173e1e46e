"""Normal forms of a text, which leave out differences of spacing, case or Unicode spelling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from unicodedata import is_normalized, normalize

from dorb_fairseq.example import Example

# To Unicode's NFC. Both are fast on ASCII, and `compose` does not copy text that is NFC already.
compose = partial(normalize, "NFC")
is_composed = partial(is_normalized, "NFC")


def tidy_spaces(text: str) -> str:
    """One space for each run of white space, and none at the ends."""
    return " ".join(text.split())


def name_key(name: str) -> str:
    """Equal for two spellings of a name that differ only in case, spacing or normal form."""
    return compose(tidy_spaces(name)).casefold()


def fold(text: str) -> str:
    """Equal for texts so alike that a model which has seen one has seen the other."""
    return tidy_spaces(normalize("NFKC", text).casefold())


def composed_examples(examples: Sequence[Example]) -> Sequence[Example]:
    """The examples in NFC. Rollouts share one `Example` object, and still do afterwards."""
    changed = {
        key: replace(e, source=compose(e.source or ""), references=[*map(compose, e.references)])
        for key, e in dict(zip(map(id, examples), examples, strict=True)).items()
        if not (is_composed(e.source or "") and all(map(is_composed, e.references)))
    }
    return [changed.get(id(e), e) for e in examples] if changed else examples
