"""Summaries as a model writes them: cut short, with a token between sentences."""

import re

from dorb_fairseq.prepared.words import first_words

SENTENCE_BREAK = "<n>"

_BREAK = re.compile(f" ?{SENTENCE_BREAK} ?")


def summary_target(summary: str, max_words: int) -> str:
    """Sentences, one a line, joined by a token that a model can write."""
    joined = summary.replace("\n", f" {SENTENCE_BREAK} ")
    return first_words(joined, max_words, [SENTENCE_BREAK])


def with_line_breaks(output: str) -> str:
    """A model's output with a sentence a line, as references have it."""
    return _BREAK.sub("\n", output)
