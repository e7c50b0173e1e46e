"""What a question generator reads: a paragraph with its answer marked, and spaCy's tags."""

import base64
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import regex

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.text.scripts import UNSEGMENTED_CHARACTER

ANSWER_MARKERS = ("<answer>", "</answer>")
DEFAULT_MAX_WORDS = 300

_OPEN, _CLOSE = ANSWER_MARKERS
_MARKER = regex.compile(r"<(/?answer)>")
_WORD = regex.compile(rf"(?V1){UNSEGMENTED_CHARACTER}\p{{M}}*|[^ {UNSEGMENTED_CHARACTER}]+")

# Prepared folders and checkpoints hold indices into these, so neither may be reordered.
POS_TAGS = (
    "", "ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON", "PROPN",
    "PUNCT", "SCONJ", "SYM", "VERB", "X",
)  # fmt: skip
ENTITY_TAGS = (
    "", "CARDINAL", "DATE", "EVENT", "FAC", "GPE", "LANGUAGE", "LAW", "LOC", "MONEY", "NORP",
    "ORDINAL", "ORG", "PERCENT", "PERSON", "PRODUCT", "QUANTITY", "TIME", "WORK_OF_ART",
    "MISC", "PER", "DERIV_PER",  # most European languages
    "MOVEMENT", "PET_NAME", "PHONE", "TITLE_AFFIX",  # Japanese
    "DT", "LC", "OG", "PS", "QT", "TI",  # Korean
    "DRV", "EVT", "GPE_LOC", "GPE_ORG", "PROD",  # Norwegian
    "date", "geogName", "orgName", "persName", "placeName", "time",  # Polish
    "DATETIME", "FACILITY", "NAT_REL_POL", "NUMERIC_VALUE", "ORGANIZATION", "PERIOD",  # Romanian
    "EVN", "MSR", "OBJ", "PRS", "TME", "WRK",  # Swedish
)  # fmt: skip

_POS_IDS = {tag: i for i, tag in enumerate(POS_TAGS)}
_ENTITY_IDS = {tag: i for i, tag in enumerate(ENTITY_TAGS)}
_VERSION = 1
_RECORD = struct.Struct("<IBB")  # a token's offset, part of speech and entity
_UNUSED = ("parser", "senter", "lemmatizer", "trainable_lemmatizer", "textcat", "entity_linker")
_BATCH_INPUTS = 256
_INSTALL_MODEL = "install one with, say, `python -m spacy download en_core_web_sm`"


def question_input(context: str, answer: str, answer_start: int, max_words: int) -> Example:
    """Marks the answer in the `max_words` words around it. A longer answer still stays whole."""
    if max_words < 1:
        raise DorbError(f"a paragraph cannot be cut to {max_words} words: keep at least 1")
    _check_answer(context, answer, answer_start)
    parts = (context[:answer_start], answer, context[answer_start + len(answer) :])
    before, inside, after = map(_as_text, parts)
    starts = [word.start() for word in _WORD.finditer(before)]
    ends = [word.end() for word in _WORD.finditer(after)]
    spare = max(max_words - len(_WORD.findall(inside)), 0)
    # Each side has half of the spare words, and those that the other cannot use.
    left = min(len(starts), max(spare // 2, spare - len(ends)))
    right = min(len(ends), spare - left)
    before = before[starts[-left] :] if left else ""
    after = after[: ends[right - 1]] if right else ""
    source = f"{before} {_OPEN} {inside} {_CLOSE} {after}".strip()
    return Example(source, [], {"context": context, "answer": answer, "answer_start": answer_start})


def parse_question_line(line: str, max_words: int) -> Example:
    """Reads a paragraph in which the user has marked the answer."""
    if not line.strip():
        raise DorbError("a line is blank, and each must be a paragraph with its answer marked")
    markers = tuple(match[0] for match in _MARKER.finditer(line))
    if markers != ANSWER_MARKERS:
        found = " ".join(markers[:6]) or "no marker"
        raise DorbError(
            f"mark exactly one answer, as in 'It opened in {_OPEN}1932{_CLOSE}.'; "
            f"the line that starts {line.strip()[:40]!r} has {found}"
        )
    before, _, marked, _, after = _MARKER.split(line.strip())
    answer_start = len(before) + len(marked) - len(marked.lstrip())
    return question_input(before + marked + after, marked.strip(), answer_start, max_words)


def unmarked(source: str) -> str:
    """Blanks the markers, which leaves every offset as it is."""
    for marker in ANSWER_MARKERS:
        source = source.replace(marker, " " * len(marker))
    return source


def _check_answer(context: str, answer: str, start: int) -> None:
    if not answer.strip():
        raise DorbError("the answer is empty")
    if not 0 <= start < len(context):
        raise DorbError(
            f"the answer {answer!r} has the offset {start}, "
            f"outside its paragraph of {len(context)} characters"
        )
    if (found := context[start : start + len(answer)]) != answer:
        raise DorbError(
            f"the answer is {answer!r}, but at its offset {start} the paragraph has {found!r}; "
            "offsets count Unicode characters from 0"
        )


def _as_text(text: str) -> str:
    """Escapes a literal `<answer>` with spaces. Only spacing may change, or tags would shift."""
    return " ".join(_MARKER.sub(r"< \1 >", text).split())


class _Token(NamedTuple):
    rank: int  # non-space characters before it, a count that marking the answer does not change
    pos: int
    entity: int


class Tagger:
    """A spaCy pipeline, by the name of its package or its folder."""

    def __init__(self, name_or_folder: str | Path) -> None:
        self._nlp = _load_pipeline(name_or_folder)

    def tag(self, examples: Iterable[Example | Dropped]) -> Iterator[Example | Dropped]:
        """Adds `extras["tags"]`. Questions in a row share the tagging of their whole paragraph."""
        remaining = iter(examples)
        tokens: dict[str, list[_Token]] = {}
        while batch := list(islice(remaining, _BATCH_INPUTS)):
            contexts = dict.fromkeys(e.extras["context"] for e in batch if isinstance(e, Example))
            tokens = {context: tokens[context] for context in contexts if context in tokens}
            new = [context for context in contexts if context not in tokens]
            docs = self._nlp.pipe(map(self._tidy, new))
            tokens.update(zip(new, map(_read_tokens, docs), strict=True))
            for e in batch:
                yield _with_tags(e, tokens[e.extras["context"]]) if isinstance(e, Example) else e

    def _tidy(self, context: str) -> str:
        if len(context) > self._nlp.max_length:
            raise DorbError(
                f"the paragraph that starts {context[:40]!r} is too long for spaCy: "
                f"it has over {self._nlp.max_length:,} characters"
            )
        return " ".join(context.split())


def read_tags(example: Example) -> tuple[list[int], list[int], list[int]]:
    """Each token's offset in the source, and its indices in `POS_TAGS` and `ENTITY_TAGS`."""
    tags = example.extras.get("tags")
    if not tags or tags["version"] != _VERSION:
        raise DorbError(f"the data has no tags of version {_VERSION}: prepare it again with spaCy")
    records = _RECORD.iter_unpack(base64.b64decode(tags["tokens"]))
    starts, pos_ids, entity_ids = map(list, zip(*records, strict=True))
    return starts, pos_ids, entity_ids


def _load_pipeline(name: str | Path) -> Any:
    try:
        import spacy
    except ImportError as error:
        raise DorbError("tags need spaCy: pip install 'dorb-fairseq[spacy]'") from error
    try:
        nlp = spacy.load(name, exclude=_UNUSED)
    except (OSError, ValueError, ImportError, AttributeError) as error:
        cause = " ".join(str(error).split()).partition(". ")[0]
        raise DorbError(f"spaCy cannot load {name} ({cause}): {_INSTALL_MODEL}") from error
    probe = nlp("Ada Lovelace was born in London in 1815.")
    for annotation, kind in (("POS", "parts of speech"), ("ENT_IOB", "entities")):
        if not probe.has_annotation(annotation):
            raise DorbError(f"the spaCy pipeline {name} gives no {kind}: {_INSTALL_MODEL}")
    return nlp


def _read_tokens(doc: Any) -> list[_Token]:
    tokens, rank = [], 0
    for token in doc:
        entity = _ENTITY_IDS.get(token.ent_type_, _ENTITY_IDS["MISC"])
        if length := _count_visible(token.text):
            tokens.append(_Token(rank, _POS_IDS.get(token.pos_, 0), entity))
        rank += length
    return tokens


def _with_tags(example: Example, tokens: list[_Token]) -> Example:
    """Finds the paragraph's tokens in the source, which is the part of it around the answer."""
    text, answer_at = unmarked(example.source), example.source.index(ANSWER_MARKERS[0])
    offsets = [offset for offset, character in enumerate(text) if character != " "]
    before_answer = example.extras["context"][: example.extras["answer_start"]]
    cut = _count_visible(before_answer) - _count_visible(text[:answer_at])
    ranks = [token.rank for token in tokens]
    # The cut may fall inside a token, which then starts where the source does.
    kept = tokens[bisect_right(ranks, cut) - 1 : bisect_left(ranks, cut + len(offsets))]
    records = (_RECORD.pack(offsets[max(rank - cut, 0)], pos, entity) for rank, pos, entity in kept)
    tags = {"version": _VERSION, "tokens": base64.b64encode(b"".join(records)).decode()}
    return replace(example, extras={**example.extras, "tags": tags})


def _count_visible(text: str) -> int:
    return sum(map(len, text.split()))
