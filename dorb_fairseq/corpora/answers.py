"""A paragraph and an answer in it, as the text that a question generator reads."""

import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.text.scripts import UNSEGMENTED_CHARACTER

ANSWER_MARKERS = ("<answer>", "</answer>")
DEFAULT_MAX_WORDS = 300

_OPEN, _CLOSE = ANSWER_MARKERS
_MARKER = regex.compile(r"<(/?answer)>")
_WORD = regex.compile(rf"(?V1){UNSEGMENTED_CHARACTER}\p{{M}}*|[^ {UNSEGMENTED_CHARACTER}]+")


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
    """Spaces keep a literal marker from being one. Tags rely on nothing but spacing changing."""
    return " ".join(_MARKER.sub(r"< \1 >", text).split())
