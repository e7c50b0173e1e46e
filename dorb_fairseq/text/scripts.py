"""Which writing systems put no spaces between words."""

import re

# Besides those of Chinese and Japanese. By ISO 15924 code, each with a language that uses it.
OTHER_UNSEGMENTED_SCRIPTS = {
    "Thai": "th",
    "Laoo": "lo",
    "Khmr": "km",
    "Mymr": "my",
    "Tibt": "bo",
    "Yiii": "ii",
    "Lana": "nod",
    "Talu": "khb",
    "Tale": "tdd",
    "Tavt": "blt",
    "Java": "jv-Java",
    "Bali": "ban-Bali",
}
_OTHERS = "".join(rf"\p{{Script={script}}}" for script in OTHER_UNSEGMENTED_SCRIPTS)

# A set in the syntax of `regex`, version 1. The code points are kana's long-vowel and voicing
# marks, which Unicode gives to no one script.
UNSEGMENTED_CHARACTER = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\u30fc\u3099\u309a\uff70\uff9e\uff9f"
    rf"{_OTHERS}]&&[\p{{L}}\p{{M}}\p{{N}}]]"
)

# What may stand within a word without being a letter of it: joiners, soft hyphens, marks of
# direction, and the stroke that stretches Arabic. The zero-width space does separate words.
IGNORED_IN_WORDS = r"[[\p{Default_Ignorable_Code_Point}\u0640]--\u200b]"

# A letter that no output has. It stands for a reference's unknown words, so that they never match.
UNKNOWN_IN_REFERENCE = "\ua66e"

# All but Latin letters, their accents and the usual punctuation. The soft hyphen is not usual.
_UNUSUAL = re.compile("[^\0-\xac\xae-\u034e\u1e00-\u1eff\u2010-\u2022\u2026\u20ac]")


def is_plain_latin(text: str) -> bool:
    """Such text, as most English and German is, can skip the slow patterns for other scripts."""
    return text.isascii() or not _UNUSUAL.search(text)
