"""Notices text that would get a score, but a wrong one."""

import logging
import re
from collections.abc import Sequence
from typing import TypeVar

import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.composing import compose, is_composed
from dorb_fairseq.text.sentences import SENTENCE_MARK

logger = logging.getLogger(__name__)
T = TypeVar("T")

_PIECES = re.compile(r"▁|\S@@(?: |$)|Ġ\S* Ġ\S* Ġ|\w ##\w|</w>|<0x[0-9A-F]{2}>")
_WORD_SEAMS = re.compile(r"\w(@@ | ##)\w")  # only in lines with a rare word, so not in most
_STRAY_SHARE = 0.01  # A model can write anything now and then.
_ONLY_NUMBERS = re.compile(r"^\d+(?: \d+)+$")
# What one side may do and the other not, with the difference in share that is worth a warning.
_TRAITS = [
    ("look tokenised", re.compile(r" [.?]$"), 0.5),
    ("have capitals", re.compile(r"[A-Z]"), 0.8),
    ("hold Moses escapes", re.compile(r"@-@|&apos;"), 0.03),
    ("hold language tags", re.compile(r"\[[a-z]{2}_[A-Z]{2}\]|__[a-z]{2,3}__"), 0.5),
]
_SAMPLE_SIZE = 1000
_CHARACTER = regex.compile(r"\X")  # with its accents
_LINES_NAMED = 20


def check_outputs(outputs: Sequence[str], examples: Sequence[Example], place: str) -> None:
    outputs = _sample(outputs)
    references = _first_references(examples)
    advice = "generate with --post-process sentencepiece or subword_nmt, or with the data's --bpe"
    in_references = _share(_PIECES, references)  # which real text may hold, and a model learn
    are_pieces = in_references > 0.5 or _share(_WORD_SEAMS, references) > _STRAY_SHARE
    # The outputs first, since in `fairseq-generate` one flag joins both sides.
    if _share(_PIECES, outputs) > _STRAY_SHARE + (0 if are_pieces else 1.5 * in_references):
        shown = next(filter(_PIECES.search, outputs))[:60]
        raise DorbError(f"{place} holds subword pieces, as in {shown!r}: {advice}")
    if are_pieces:
        raise DorbError("the references hold subword pieces: use the text from before BPE")
    if _share(_ONLY_NUMBERS, outputs) > 0.5:
        problem = f"{place} holds numbers that look like GPT-2's subword ids: {advice}"
        if _share(_ONLY_NUMBERS, references) < 0.5:
            raise DorbError(problem)
        logger.warning(problem)


def warn_of_mismatch(outputs: Sequence[str], examples: Sequence[Example]) -> None:
    """For metrics that see the texts as they are, and so count every difference of form."""
    outputs = _sample(outputs)
    references = _first_references(examples)
    for trait, pattern, gap in _TRAITS if references else ():
        surplus = _share(pattern, outputs) - _share(pattern, references)
        if abs(surplus) > gap:
            one, other = ("outputs", "references") if surplus > 0 else ("references", "outputs")
            logger.warning("the %s %s and the %s do not, which lowers scores", one, trait, other)
    if _share(SENTENCE_MARK, [*outputs, *references]) > _STRAY_SHARE:
        logger.warning(
            "sentence marks such as <n> count as words, "
            "except in rouge_lsum:split=true and under --protocol cnndm"
        )


def warn_of_normal_forms(outputs: Sequence[str], examples: Sequence[Example]) -> None:
    """Published scripts take "é" as one character and as two for different text, and so do we."""
    lines: dict[str, list[int]] = {"only": [], "partly": []}
    for line, (output, example) in enumerate(zip(outputs, examples, strict=True), 1):
        references = example.references
        if output in references or all(map(is_composed, [output, *references])):
            continue
        if compose(output) in map(compose, references):
            lines["only"].append(line)
            continue
        wanted = set(_CHARACTER.findall(" ".join(references)))
        unmatched = set(_CHARACTER.findall(output)) - wanted
        if set(map(compose, unmatched)) & set(map(compose, wanted)):
            lines["partly"].append(line)
    for degree, numbers in lines.items():
        if numbers:
            more = len(numbers) - _LINES_NAMED
            logger.warning(
                "outputs differ from their references %s in Unicode's normal form (NFC or NFD) on "
                "%s %s%s, which lowers scores but not rewards: convert both sides to NFC",
                degree,
                "lines" if len(numbers) > 1 else "line",
                ", ".join(map(str, numbers[:_LINES_NAMED])),
                f" and {more:,} more" if more > 0 else "",
            )


def _first_references(examples: Sequence[Example]) -> list[str]:
    return [example.references[0] for example in _sample(examples) if example.references]


def _sample(items: Sequence[T]) -> Sequence[T]:
    return items[:: max(len(items) // _SAMPLE_SIZE, 1)]


def _share(pattern: re.Pattern[str], texts: Sequence[str]) -> float:
    return sum(1 for text in texts if pattern.search(text)) / max(len(texts), 1)
