"""Penn Treebank tokens, as the Stanford tokenizer in coco-caption gives them, without Java."""

import re
from collections.abc import Sequence

from dorb_fairseq.rewards.tokenizers.word_cache import cache_words

# The words whose point that tokenizer keeps, found by trying words on it.
ABBREVIATIONS = """
    adj adm adv al ala alex apr ariz assn asst atty attys aug ave bancorp bhd bldg blvd brig bros
    calif capt cf cie cmdr co col colo comdr conn corp cos cpl ct dak dec dept det dr drs ed.d elec
    ens esq est etc ext feb fla fri ft ga gen gov govs hon inc ind insp intl invt jan jos jr jul jun
    kan kans ky lieut lt ltd maj mar md messrs mfg mich minn mlle mme mo mon mont mr mrs ms msgr mt
    mtg natl neb nev nov oct okla penn pfc ph ph.d plc ppte pptes ppty pptys pres prof profs pte
    ptes pty ptys pvt rd rep reps rev rt sen sens sep sept seq sfc sgt spc sq sr st ste supt supts
    sys tel tenn thu thurs treas tue tues univ va vs vt wed wis wisc wm wyo
"""
CAPITALISED_ABBREVIATIONS = "Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"
_BEFORE_NUMBERS = "art ca fig figs no nos op pp prop"
_SENTENCE_OPENERS = """
    A About According Additionally After An As At But Earlier He Her Here However If In It Last Many
    More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their Then There These They
    This We What When While Yet You
"""


def _any_of(words: str) -> str:
    """A pattern for these words, in which only the first letter's case counts."""
    longest_first = sorted(map(re.escape, words.split()), key=len, reverse=True)
    return "(?:{})".format("|".join(f"{w[0]}(?i:{w[1:]})" for w in longest_first))


_ABBREVIATION = (
    rf"(?:(?i:{_any_of(ABBREVIATIONS)})|{_any_of(CAPITALISED_ABBREVIATIONS)}"
    r"|[A-Za-z](?:\.[A-Za-z])*)\."
)

_LETTER = r"(?:[^\W\d_²³¹¼-¾]|[\u0300-\u036f])"
_ALNUM = rf"(?:{_LETTER}|\d)"
_WORD = rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_PART = rf"(?:[dDoOlL]'{_ALNUM})?{_ALNUM}+"
_COMPOUND = rf"{_PART}(?:[-_\u2010\u2011]{_PART})*"
_HYPHENATED = r"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:[A-Za-z](?:\.[A-Za-z])+\.|[A-Za-z0-9]+))+"
_SLASHED_PART = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_CLITIC = r"'(?i:[msd]|re|ve|ll)"
FUSED_WORDS = ("cannot", "gonna", "wanna", "gotta", "lemme", "gimme")  # split after three letters
_FUSED = "(?i:{})".format("|".join(f"{word[:3]}(?={word[3:]})" for word in FUSED_WORDS))
_INITIAL = re.compile(r"([A-Za-z])\.")
_OPENER = re.compile(rf"\s+{_any_of(_SENTENCE_OPENERS)}(?:\s|$)")

# The longest match wins, and of equals the first. The token is group 1 if there is one, so what
# follows it counts towards the length but is read again.
_RULES = [
    rf"({_FUSED})(?i:not|na|ta|me)",
    r"(?i:('t)(?:is|was))",
    rf"({_WORD}){_CLITIC}",
    r"(?i:([a-z]*[a-mo-z])n't)",
    rf"({_CLITIC})(?:[^A-Za-z]|$)",
    r"(?i:n't|'n'|'n(?=\s|$)|'em|'till?|'cause|'[2-9]0s|[ldj]'|y'(?=[a-z]))|'\d\d(?=\s|$)",
    r"(?i:dunkin'|somethin'|ol'|c'mon|c'est|cap'n|li'l|s'mores|nor'easter|e'er|anti-|pro-)",
    rf"[A-HJ-XZn]'{_LETTER}{{2,}}",
    rf"{_LETTER}+[aeiouyAEIOUY]'[aeiouA-Z]{_LETTER}*",
    rf"{_INITIAL.pattern}(?={_OPENER.pattern})",
    _ABBREVIATION,
    rf"(?i:{_any_of(_BEFORE_NUMBERS)})\.(?=\s?\d)",
    *(rf"{word}(?:\.(?=[,;:]))?" for word in (_WORD, _COMPOUND, _HYPHENATED)),
    rf"{_SLASHED_PART}(?:/{_SLASHED_PART}){{1,2}}",
    r"[A-Z]+(?:[+&][A-Z]+)+|[A-Z]*\$|(?i:c\+\+|[cf]#)",
    r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
    r"(?:\d{1,4}[- \xa0])?\d{1,4}[/⁄]\d{1,4}",
    r"(?:\(\d{2,3}\) ?|(?:\d{2,4}[- ])?\d{2,4}[- ])\d{3,4}[- ]?\d{3,5}",  # a telephone number
    r"""(?:https?://[^\s"<>|()]+|\w[^\s"<>|()@]*@[^\s"<>|()]*)[^\s"<>|.!?(){},-]""",
    rf"#{_LETTER}+|@[A-Za-z_]\w*|</?[A-Za-z][^\s<>]*>|&#\d+;|(?i:-[lr][rsc]b-)",
    r"[:;=]-?[()DP](?![A-Za-z0-9])",
    r"\.{3,}|[?!]+|-+|\*+|_+|#+|@+|''|``|<<|>>|\S",
]
_PATTERNS = [re.compile(rule) for rule in _RULES]
_NEXT_TOKEN = re.compile(r"\S")
# Where a rule can look across a space. Other texts are read word by word, from a cache.
# `re` finds one opening set of characters several times faster than a choice of three rules.
_NEEDS_WHOLE = re.compile(r"[\d).](?:(?<!\.)[ \xa0]\d|(?<=\.)\s+\d|(?<=\b[A-Za-z]\.)\s+[A-Z])")
LONGEST_WORD = 200

_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&nbsp;": " "}
_ENTITY = re.compile("|".join(_ENTITIES))
# Invisible marks, and what lies beyond 16 bits, such as emoji.
_UNREADABLE = re.compile("[\u200b-\u200f\ufeff\ufe0f\ufffd\U00010000-\U0010ffff]")
_BRACKETS = str.maketrans(
    {"(": "-LRB-", ")": "-RRB-", "[": "-LSB-", "]": "-RSB-", "{": "-LCB-", "}": "-RCB-"}
)
_SPELLINGS = {
    **dict.fromkeys(["–", "—", "―", "---", "----"], "--"),
    **{"“": "``", "«": "``", "”": "''", "»": "''", "‘": "`", "…": "..."},
    **{"£": "#", "€": "$", "¢": "cents", "¼": "1/4", "½": "1/2", "¾": "3/4"},
}
_PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", ";", "-", "--", "..."])


def ptb_tokens(text: str) -> list[str]:
    """The tokens in their own case. A no-break space joins the parts of `1 1/2`."""
    text = _clean(text)
    words = text.split()
    if _NEEDS_WHOLE.search(text) and max(map(len, words)) <= LONGEST_WORD:
        return list(_read(text))
    # Reading a word takes time in the square of its length, so a monstrous one stays whole.
    return [
        t for word in words for t in (_read_word(word) if len(word) <= LONGEST_WORD else [word])
    ]


def caption_words(text: str, following: str = "") -> list[str]:
    """What coco-caption scores: lower case and no punctuation, though brackets stay.

    It reads captions as one stream, so the `following` one decides if a last "K." is an initial.
    """
    tokens = ptb_tokens(text)
    if following and tokens and _INITIAL.fullmatch(tokens[-1]) and _OPENER.match(f" {following}"):
        tokens[-1] = tokens[-1][0]
    return [token.lower() for token in tokens if token not in _PUNCTUATION]


def looks_across_spaces(text: str) -> bool:
    return _NEEDS_WHOLE.search(_clean(text)) is not None


def _clean(text: str) -> str:
    if "&" in text:
        text = _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], text)
    if not text.isascii():
        text = _UNREADABLE.sub(" ", text).replace("’", "'").replace("\xad", "")
    return text


def _read(text: str) -> Sequence[str]:
    tokens, position = [], 0
    while found := _NEXT_TOKEN.search(text, position):
        start = found.start()
        matches = [match for pattern in _PATTERNS if (match := pattern.match(text, start))]
        longest = max(matches, key=re.Match.end)
        position = longest.end(longest.lastindex or 0)
        tokens.append(_spell(text[start:position], after=text[position : position + 1]))
    return tokens


_read_word = cache_words(_read)


def _spell(token: str, after: str) -> str:
    if token == '"':
        return "``" if after.isalnum() or after == "$" else "''"
    if token == "'" and after.isalpha():
        return "`"
    if token.startswith("..."):
        return "..."
    return _SPELLINGS.get(token) or token.translate(_BRACKETS).replace(" ", "\xa0")
