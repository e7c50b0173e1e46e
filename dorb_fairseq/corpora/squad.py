"""SQuAD 1.1 and 2.0, and the corpora in other languages that share their JSON layout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import msgspec

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.json_files import read_json
from dorb_fairseq.corpora.questions import DEFAULT_MAX_WORDS, question_input
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, find_files, read_lines
from dorb_fairseq.limits import MAX_LINE_LENGTH
from dorb_fairseq.text.normalise import name_key


class _Answer(msgspec.Struct):
    text: str
    answer_start: int


class _Question(msgspec.Struct):
    question: str
    answers: list[_Answer] = []
    id: str | int | None = None
    is_impossible: bool = False


class _Paragraph(msgspec.Struct):
    context: str
    qas: list[_Question]


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]
    title: str | None = None


class _Corpus(msgspec.Struct):
    data: list[_Article]


def read_squad(
    paths: Sequence[Path],
    articles: Path | None = None,
    max_words: int = DEFAULT_MAX_WORDS,
    encoding: str = UTF8,
) -> Iterator[Example | Dropped]:
    """Reads files and folders in order. `articles` lists the titles to keep, one a line."""
    listed = _read_titles(articles, encoding) if articles else {}
    missing = dict(listed)
    for file in [file for path in paths for file in find_files(path, ".json")]:
        for article in read_json(file, _Corpus, encoding).data:
            title = _title_key(article.title or "")
            missing.pop(title, None)
            for paragraph in article.paragraphs:
                for question in paragraph.qas:
                    if listed and title not in listed:
                        yield Dropped("in an unlisted article")
                    else:
                        yield _read_question(question, paragraph.context, file, max_words)
    if missing:
        first, *others = missing.values()
        raise DorbError(
            f"{articles} lists the article {first!r}, which is not in {', '.join(map(str, paths))}"
            + (f" (nor are {len(others)} more of its titles)" if others else "")
        )


def _read_question(
    question: _Question, context: str, path: Path, max_words: int
) -> Example | Dropped:
    if question.is_impossible or not question.answers:
        return Dropped("unanswerable")
    if len(context) > MAX_LINE_LENGTH:
        raise DorbError(f"{path} has a paragraph of over {MAX_LINE_LENGTH:,} characters")
    text = " ".join(question.question.split())
    answer = question.answers[0]
    try:
        example = question_input(context, answer.text, answer.answer_start, max_words)
    except DorbError as error:
        name = repr(text) if question.id is None else question.id
        raise DorbError(f"{path}, question {name}: {error}") from error
    return replace(example, references=[text] if text else [])


def _read_titles(path: Path, encoding: str) -> dict[str, str]:
    """Each title as it is written, by its key."""
    lines = read_lines(path, encoding, allow_cr=True)
    titles = {_title_key(line): line.strip() for line in lines if line.strip()}
    if not titles:
        raise DorbError(f"{path} lists no article titles")
    return titles


def _title_key(title: str) -> str:
    """SQuAD itself mixes spellings: `Beyoncé` stands beside `Saint_Barth%C3%A9lemy`."""
    return name_key(unquote(title).replace("_", " "))
