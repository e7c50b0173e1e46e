"""Where the sentences of prose end, in raw or tokenised text."""

import re
from itertools import pairwise

import regex

from dorb_fairseq.text.scripts import is_plain_latin

SENTENCE_MARK = re.compile(r"</?[st]>|<[nq]>")

_CLOSERS = "\"'’”»)]"
_OPENERS = "\"'`‘“«(["
_LOOSE_CLOSERS = ("''", "”", "’", ")", "-rrb-", "-RRB-")  # tokenised text sets them apart
_ABBREVIATION = re.compile(
    r"(?:(?:[^\W\d]\.)*[^\W\d]|mrs?|ms|dr|prof|st|mt|ft|jr|sr|sens?|reps?|gov|gen|lt|col|maj|capt"
    r"|brig|cmdr|adm|sgt|cpl|pfc|pvt|spc|det|rev|vs|inc|corp|co|ltd|bros"
    r"|jan|feb|aug|sept?|oct|nov|dec)\.",
    re.IGNORECASE,
)
_LONGEST_ABBREVIATION = 20
# See et al. also take a closing quote or bracket as the end of a sentence.
_FINAL = regex.compile(r"""[\p{Sentence_Terminal}…'`"’”)」』）]""")
_SPACED_STOP = re.compile(rf"[.!?][{re.escape(_CLOSERS)}“«]*(?=\s)")
# Other scripts' stops need no space after them. Thai and Lao have none, and a space instead.
_OTHER_STOP = regex.compile(
    r"(?V1)[[\p{Sentence_Terminal}។៕།]--[.!?．]]|．(?!\d)|[.!?](?=[\p{Han}\p{Hiragana}\p{Katakana}])"
    r"| (?<=[\p{Thai}\p{Lao}]{10} )(?=[\p{Thai}\p{Lao}])"
)


def with_full_stop(text: str) -> str:
    """Highlights and captions have none, and would run into the next sentence."""
    return text if _FINAL.match(text[-1]) else f"{text}."


def split_sentences(text: str, any_case: bool = False) -> list[str]:
    """An abbreviation never ends a sentence, so one that does is joined to the next."""
    is_cased = not (any_case or text.islower())
    words = list(re.finditer(r"\S+", text))
    sentences, start, ended = [], 0, False
    for word, following in pairwise(words):
        ended = _can_end(word[0]) or (ended and word[0] in _LOOSE_CLOSERS)
        if ended and _can_start(following[0], word[0], is_cased):
            sentences.append(text[start : word.end()].strip())
            start = following.start()
    return [*sentences, text[start:].strip()] if words else []


def sentence_lines(text: str, any_case: bool = False) -> str:
    """A sentence a line, by the text's own marks or else by its punctuation."""
    text = text.strip()
    if "\n" in text or SENTENCE_MARK.search(text):
        return SENTENCE_MARK.sub("\n", text)
    return "\n".join(split_sentences(text, any_case))


def break_sentences(text: str) -> str:
    """A line break at every mark and after every stop, in any script.

    What follows a stop does not count, so that sentences are the same in whichever order they come.
    """

    def after_stop(stop: re.Match[str]) -> str:
        word = stop.string[max(stop.start() - _LONGEST_ABBREVIATION, 0) : stop.end()].split()[-1]
        return stop[0] if _is_abbreviation(word) else f"{stop[0]}\n"

    text = _SPACED_STOP.sub(after_stop, SENTENCE_MARK.sub("\n", text))
    return text if is_plain_latin(text) else _OTHER_STOP.sub("\\g<0>\n", text)


def without_repeats(text: str) -> str:
    """A sentence a line, and each only the first time that it occurs."""
    distinct: dict[str, str] = {}
    for sentence in sentence_lines(text, any_case=True).split("\n"):
        distinct.setdefault(" ".join(sentence.lower().split()).rstrip(".!? "), sentence)
    return "\n".join(distinct.values())


def _can_end(word: str) -> bool:
    bare = word.rstrip(_CLOSERS)
    return bare.endswith((".", "!", "?")) and not bare.endswith("..") and not _is_abbreviation(word)


def _is_abbreviation(word: str) -> bool:
    return _ABBREVIATION.fullmatch(word.lstrip(_OPENERS).rpartition("-")[2]) is not None


def _can_start(word: str, previous: str, is_cased: bool) -> bool:
    if word in _LOOSE_CLOSERS or word[0] in ".,;:!?":
        return False
    if previous.lower() == "no." and word[0].isdigit():
        return False
    return not (is_cased and word.lstrip(_OPENERS)[:1].islower())
