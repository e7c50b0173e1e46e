"""Notices text that would get a wrong score: in pieces, in another form or in another script."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import TARGET_LANG, Example
from dorb_fairseq.rewards import Reward
from dorb_fairseq.rewards.base import rows_by_language
from dorb_fairseq.text.languages import NOT_ENGLISH, SPACED, UNSPACED, Writing
from dorb_fairseq.text.normalise import compose, is_composed
from dorb_fairseq.text.scripts import (
    OTHER_UNSEGMENTED_SCRIPTS,
    UNSEGMENTED_CHARACTER,
    is_plain_latin,
)
from dorb_fairseq.text.sentences import SENTENCE_MARK

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PIECES = re.compile(r"▁|\S@@(?: |$)|Ġ\S* Ġ\S* Ġ|\w ##\w|</w>|<0x[0-9A-F]{2}>")
_WORD_SEAMS = re.compile(r"\w(@@ | ##)\w")  # subword-nmt and WordPiece mark only split words
_STRAY_SHARE = 0.01  # A model can write anything now and then.
_ONLY_NUMBERS = re.compile(r"^\d+(?: \d+)+$")
# Traits of outputs or references, and the gap between their shares that draws a warning.
_TRAITS = [
    ("look tokenised", re.compile(r" [.?]$"), 0.5),
    ("have capitals", re.compile(r"[A-Z]"), 0.8),
    ("hold Moses escapes", re.compile(r"@-@|&apos;"), 0.03),
    ("hold language tags", re.compile(r"\[[a-z]{2}_[A-Z]{2}\]|__[a-z]{2,3}__"), 0.5),
]
_SAMPLE_SIZE = 1000
_CHARACTER = regex.compile(r"\X")  # with its accents
_LINES_NAMED = 20

# Real corpora hold a few rows in another script, and many in Latin letters: titles, names and code.
_STRAY_UNSPACED, _STRAY_SPACED, _STRAY_LATIN = 0.02, 0.1, 1 / 3
_FOR_MIXED = (
    f"give each row's language in a table's column {TARGET_LANG}, "
    "or take one language at a time, or use chrf"
)
_FEWEST_WORDS = 3  # fewer may be a name or a number, which any language has
_LONGEST_WITHOUT_KANA = 30  # characters of Japanese

_UNSPACED = regex.compile(f"(?V1){UNSEGMENTED_CHARACTER}+")
_BEFORE_GAP = regex.compile(
    rf"(?V1){UNSEGMENTED_CHARACTER} (?=(?:\p{{P}} )*{UNSEGMENTED_CHARACTER})"
)
_HAN_OR_KANA = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}]+")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_LATIN = regex.compile(r"[\p{Latin}\u0300-\u036f]+")
_MARK = regex.compile(r"(?V1)[[\p{M}\u200c\u200d]--[\u0300-\u036f]]")


def check_outputs(outputs: Sequence[str], examples: Sequence[Example], place: str) -> None:
    outputs = _sample(outputs)
    references = _first_references(examples)
    advice = "generate with --post-process sentencepiece or subword_nmt, or with the data's --bpe"
    in_references = _share(_PIECES, references)  # real text may hold such marks too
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


def check_writing(
    rewards: Iterable[Reward],
    examples: Sequence[Example],
    flag: str,
    protocol: str | None = None,
    can_rename: bool = False,
) -> None:
    """Split at spaces, Chinese would score 0 however good it was.

    `flag` sets the language and, if it `can_rename`, gives a code to the rows' own name for theirs.
    A `protocol` that rules the rewards is named in place of them.
    """
    found: dict[str, dict[Writing, list[str]]] = {}
    for reward in rewards:
        languages = rows_by_language(examples, reward.lang)
        for lang, rows in languages.items():
            if not (misreads := reward.in_language(lang).misreads):
                continue
            texts = [text for row in rows for text in examples[row].references[:1]]
            if lang not in found:
                found[lang] = _by_writing(texts, lang)
            if not (kind := _misread(found[lang], len(texts), reward, lang)):
                continue
            own, name = found[lang][kind], examples[rows[0]].lang
            alike = SPACED if kind in SPACED else {kind}
            others = sum(len(group) for other, group in found[lang].items() if other not in alike)
            is_mixed = others > _STRAY_SPACED * len(texts)
            code = _usual_language(kind, own)
            if is_mixed:
                remedy = _FOR_MIXED
            elif can_rename and (name or len(languages) > 1):  # a bare code would hold for all rows
                remedy = f"pass {flag} {name or lang}={code or 'CODE'}"
            elif name:
                remedy = f"their {TARGET_LANG} must be {code or 'their language'}, not {name}"
            else:
                remedy = f"pass {flag} {code}" if code else f"pass their language as {flag}"
            share = f"{len(own):,} of {len(texts):,}" if is_mixed else "the"
            raise DorbError(
                f"{share} references are {kind.value}, as in {own[0][:20]!r}, "
                f"and {_cause(reward.name, misreads, lang, protocol)} {remedy}"
            )


def _misread(
    groups: dict[Writing, list[str]], total: int, reward: Reward, lang: str
) -> Writing | None:
    """A script that the reward cannot split, if too many rows have it. A few draw a warning."""
    kinds = [kind for kind in groups if kind in reward.in_language(lang).misreads]
    kinds.sort(key=lambda kind: (kind in UNSPACED, len(groups[kind])), reverse=True)
    for kind in kinds:
        stray = _STRAY_UNSPACED if kind in UNSPACED else _STRAY_SPACED
        if len(groups[kind]) > total * (_STRAY_LATIN if kind is Writing.LATIN else stray):
            return kind
    for kind in kinds:
        texts = groups[kind]
        if kind in UNSPACED or len(texts) > total * _STRAY_SPACED:
            problem = "%d of the references are %s, such as %r, and %s reads them as %s"
            logger.warning(problem, len(texts), kind.value, texts[0][:20], reward.name, lang)
    return None


def _cause(name: str, misreads: frozenset[Writing], lang: str, protocol: str | None) -> str:
    if protocol:
        return f"the protocol {protocol} is for English: name --metrics without it, and"
    if misreads == NOT_ENGLISH:
        return f"{name} reads only English: choose another metric, and"
    return f"{name} splits at spaces:" if misreads >= UNSPACED else f"{name} splits them as {lang}:"


def _by_writing(texts: Sequence[str], lang: str) -> dict[Writing, list[str]]:
    """Groups texts by script, without those too short to tell or already segmented into words."""
    groups: dict[Writing, list[str]] = {}
    for text in texts:
        if kind := _writing_of(text):
            groups.setdefault(kind, []).append(text)
    han = groups.get(Writing.CHINESE, [])  # Japanese has texts without kana too
    is_short = lang == "ja" and len("".join(han)) <= _LONGEST_WITHOUT_KANA
    if han and (is_short or len(groups.get(Writing.JAPANESE, ())) > len(han)):
        groups.setdefault(Writing.JAPANESE, []).extend(groups.pop(Writing.CHINESE))
    for kind in UNSPACED & groups.keys():
        text = "\n".join(groups[kind])
        longest_word = 6 if kind is Writing.OTHER_UNSPACED else 3  # on average
        if longest_word * len(_BEFORE_GAP.findall(text)) >= _count(_UNSPACED, text):
            del groups[kind]
    return groups


def _writing_of(text: str) -> Writing | None:
    if is_plain_latin(text):
        return Writing.LATIN if len(text.split()) >= _FEWEST_WORDS else None
    letters, unspaced = _count(_LETTERS, text), _count(_UNSPACED, text)
    dense = _count(_HAN_OR_KANA, text)  # each counts as two letters
    if unspaced + dense > letters - unspaced:
        if 2 * dense < unspaced:
            return Writing.OTHER_UNSPACED
        return Writing.JAPANESE if _KANA.search(text) else Writing.CHINESE
    if unspaced or len(text.split()) < _FEWEST_WORDS:
        return None
    if 2 * _count(_LATIN, text) >= letters:
        return Writing.LATIN
    return Writing.MARKED if _MARK.search(text) else Writing.OTHER_SPACED


def _usual_language(kind: Writing, texts: Sequence[str]) -> str | None:
    if kind is not Writing.OTHER_UNSPACED:
        return {Writing.CHINESE: "zh", Writing.JAPANESE: "ja"}.get(kind)
    text = "".join(texts[:100])
    counts = Counter(
        {
            lang: len(regex.findall(rf"\p{{Script={script}}}", text))
            for script, lang in OTHER_UNSEGMENTED_SCRIPTS.items()
        }
    )
    return counts.most_common(1)[0][0]


def _count(runs: regex.Pattern, text: str) -> int:
    return sum(map(len, runs.findall(text)))
