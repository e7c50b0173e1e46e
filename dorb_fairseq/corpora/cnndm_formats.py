"""The three layouts in which CNN/DailyMail is passed around."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.corpora.file_pairs import pair_files
from dorb_fairseq.corpora.parallel import read_aligned
from dorb_fairseq.corpora.table_columns import MISSING, find, list_columns, texts_of
from dorb_fairseq.corpora.table_files import read_rows
from dorb_fairseq.corpora.table_rows import Layout
from dorb_fairseq.corpora.text_or_table import table_error
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_lines
from dorb_fairseq.text.sentences import SENTENCE_MARK, split_sentences

logger = logging.getLogger(__name__)

_SENTENCE_BREAK = re.compile(rf"{SENTENCE_MARK.pattern}|\n")
_ENOUGH_TO_BE_SURE = 10  # stories, that summaries twice as long as their articles are the articles


class Story(NamedTuple):
    """Texts may be blank. `highlights` is None where the user gave articles alone."""

    name: str
    paragraphs: Sequence[str]
    highlights: Sequence[str] | None


def read_story(path: Path, encoding: str) -> Story:
    """An article, then each highlight under a line `@highlight`."""
    paragraphs: list[str] = []
    highlights: list[str] = []
    section = paragraphs
    for line in read_lines(path, encoding):
        if line.strip().lower() == "@highlight":
            section = highlights
        else:
            section.append(line)
    return Story(str(path), paragraphs, highlights)


def read_table(path: Path, encoding: str, lang: str) -> Iterator[Story]:
    row = None
    for row in read_rows(path, ("article", "highlights"), Layout(encoding)):
        if find(row.cells, "article") is MISSING:
            problem = f"{row.place} has no column 'article', only {list_columns(row)}"
            raise table_error(path, lang, problem)
        name, summary = find(row.cells, "id"), texts_of(row, "highlights")
        is_list = isinstance(find(row.cells, "highlights"), list)
        yield Story(
            row.place if name is MISSING else f"{row.place} (id {name})",
            texts_of(row, "article"),
            summary if is_list else _split_summary(summary[0]),
        )
    if row is None:
        raise DorbError(f"{path} is empty")


def read_line_files(paths: Sequence[Path], encoding: str, lang: str) -> Iterator[Story]:
    """A file of articles and, if there is a second, their summaries."""
    number = articles = summaries = 0  # of lines, and of characters
    ((first, others),) = pair_files(paths, ("source", "target")).items()
    paths = [first, *others]
    for number, pair in enumerate(read_aligned(paths, lang, encoding), 1):
        summary = "".join(pair.references)
        if pair.source.lower() == "@highlight":
            raise DorbError(f"{paths[0]} holds a story, which must be a file named .story")
        articles, summaries = articles + len(pair.source), summaries + len(summary)
        name = f"line {number} of {' and '.join(map(str, paths))}"
        yield Story(name, [pair.source], _split_summary(summary) if len(paths) > 1 else None)
    if summaries > articles:
        problem = f"{paths[0]} holds less text than {paths[1]}: give the articles first"
        if number >= _ENOUGH_TO_BE_SURE and summaries > 2 * articles:
            raise DorbError(problem)
        logger.warning(problem)


def _split_summary(text: str) -> list[str]:
    """By the text's own marks, or else by its punctuation."""
    marked = _SENTENCE_BREAK.split(text.strip())
    return marked if len(marked) > 1 else split_sentences(text)
