"""Finds where a text's sentences end."""

import re

from dorb_fairseq.rewards.ptb import ABBREVIATION

SENTENCE_MARK = re.compile(r"</?[st]>|<[nq]>")
_POSSIBLE_BREAK = re.compile(r"""[.!?]+(?:["'”’)]+| '+(?= ))?\s+""")
_ABBREVIATION = re.compile(rf"""["'“‘(]?{ABBREVIATION}""")


def sentence_lines(text: str) -> str:
    """A sentence a line, by the text's own marks or else by its punctuation."""
    text = text.strip()
    if "\n" in text or SENTENCE_MARK.search(text):
        return SENTENCE_MARK.sub("\n", text)

    def end_sentence(match: re.Match[str]) -> str:
        word = text[text.rfind(" ", 0, match.start()) + 1 : match.end()].rstrip()
        return match[0] if _ABBREVIATION.fullmatch(word) else f"{match[0]}\n"

    return _POSSIBLE_BREAK.sub(end_sentence, text)


def without_repeats(text: str) -> str:
    """A sentence a line, and each only the first time that it occurs."""
    distinct: dict[str, str] = {}
    for sentence in sentence_lines(text).split("\n"):
        distinct.setdefault(" ".join(sentence.lower().split()).rstrip(".!? "), sentence)
    return "\n".join(distinct.values())
