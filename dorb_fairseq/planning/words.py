"""Spells names and texts alike, so that `"1933-10-07"` meets `Oct. 7th, 1933`."""

import re
from functools import lru_cache

from unidecode import unidecode

FULL_STOP = "."
FILLERS = frozenset(
    {"a", "an", "and", "as", "at", "by", "de", "for", "has", "in", "is", "its", "of", "on", "or"}
    | {"s", "the", "to", "was", "with"}
)

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_RANKS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_NUMBER_OF = {
    word: str(number)
    for series in (_MONTHS, [month[:3] for month in _MONTHS], _COUNTS, _RANKS)
    for number, word in enumerate(series, 1)
}
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(
    r"""(\d+(?:,\d{3}(?!\d))*)(?:\.(\d+))?(?:(?:st|nd|rd|th)\b)?  # 1,200.50 or 3rd
    | ((?:[A-Za-z]\.)+[A-Za-z]\b|[A-Za-z]+)                       # F.C or a word
    | (?<!\b[A-Z])[.!?](?=\s+[A-Z])                              # a stop, not an initial's
    """,
    re.VERBOSE,
)


def split_words(text: str) -> list[str]:
    """Lower-case ASCII words, numbers in one spelling, and a `FULL_STOP` between sentences."""
    words = []
    for whole, decimals, letters in _WORD.findall(unidecode(text)):
        if whole:
            number = whole.replace(",", "").lstrip("0") or "0"
            words.append(f"{number}.{decimals}".rstrip("0").rstrip("."))
        elif letters:
            word = letters.replace(".", "").lower()
            words.append(_NUMBER_OF.get(word, word))
        else:
            words.append(FULL_STOP)
    return words


@lru_cache(maxsize=2**14)
def name_words(name: str) -> tuple[str, ...]:
    """The words of an entity that carry meaning, or all of them where none does."""
    words = [word for word in split_words(name) if word != FULL_STOP]
    return tuple([word for word in words if word not in FILLERS] or words)


def predicate_words(predicate: str) -> tuple[str, ...]:
    return name_words(_CAMEL_HUMP.sub(" ", predicate))


def stem(word: str) -> str:
    """Crude, so that it joins Italy to Italian, a misspelling to its word, and 83.2 to 83.2104."""
    return word.partition(".")[0] if word[0].isdigit() else word[:4]
