"""CNN/DailyMail: news articles, each with the highlights that summarise it."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.parallel import pair_files, read_aligned
from dorb_fairseq.corpora.table_columns import MISSING, find, list_columns, texts_of
from dorb_fairseq.corpora.table_files import is_table, read_rows
from dorb_fairseq.corpora.table_rows import Layout
from dorb_fairseq.corpora.text_or_table import holds_table, table_error
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, content_suffix, find_files, read_lines, require_paths
from dorb_fairseq.text.sentences import SENTENCE_MARK, split_sentences, with_full_stop

logger = logging.getLogger(__name__)


_MAX_WARNINGS = 10  # for each reason, so that a common one does not hide a rare one

_SENTENCE_BREAK = re.compile(rf"{SENTENCE_MARK.pattern}|\n")
_ENOUGH_TO_BE_SURE = 10  # stories, before summaries twice the articles' length prove a swap


class Story(NamedTuple):
    """Texts may be blank. `highlights` is None where the user gave articles alone."""

    name: str
    paragraphs: Sequence[str]
    highlights: Sequence[str] | None


def read_cnndm(
    paths: Sequence[Path], urls: Path | None = None, encoding: str = UTF8, lang: str = "en"
) -> Iterator[Example | Dropped]:
    """Reads stories, tables and `ARTICLES SUMMARIES` pairs in order, or the listed stories."""
    require_paths(paths)
    dropped = {"no article": 0, "no highlights": 0}
    files = _listed_files(paths, urls, encoding) if urls else paths
    for story in _read_stories(files, encoding, lang):
        article = " ".join(_finished_lines(story.paragraphs))
        summary = "\n".join(_finished_lines(story.highlights or []))
        if article and (summary or story.highlights is None):
            yield Example(article, [summary] if summary else [])
            continue
        reason = "no highlights" if article else "no article"
        dropped[reason] += 1
        if dropped[reason] <= _MAX_WARNINGS:
            logger.warning("dropping %s: it has %s", story.name, reason)
        yield Dropped(reason)
    for reason, count in dropped.items():
        if count > _MAX_WARNINGS:
            logger.warning("dropped %d more with %s", count - _MAX_WARNINGS, reason)


def lead(article: str, count: int = 3) -> str:
    """The first sentences, one a line: the baseline that a news summariser has to beat."""
    return "\n".join(split_sentences(article)[:count])


def _finished_lines(texts: Iterable[str]) -> list[str]:
    lines = (line.strip() for text in texts for line in text.replace("\r", "\n").split("\n"))
    return [with_full_stop(line) for line in lines if line]


def _read_stories(paths: Sequence[Path], encoding: str, lang: str) -> Iterator[Story]:
    remaining = iter(paths)
    for path in remaining:
        if _holds_stories(path):
            yield from (_read_story(file, encoding) for file in find_files(path, ".story"))
        elif holds_table(path, encoding):
            yield from _read_table(path, encoding, lang)
        elif len(paths) == 1:
            yield from _read_line_files([path], encoding, lang)
        else:
            second = next(remaining, path)
            if second == path or _holds_stories(second):
                raise DorbError(
                    f"{path} has no file of summaries: give line files as ARTICLES SUMMARIES pairs"
                )
            yield from _read_line_files([path, second], encoding, lang)


def _holds_stories(path: Path) -> bool:
    return content_suffix(path) == ".story" or (path.is_dir() and not is_table(path))


def _listed_files(paths: Sequence[Path], urls: Path, encoding: str) -> list[Path]:
    """The official splits are lists of URLs, and a story is named by the SHA-1 of its URL."""
    files: dict[str, Path] = {}
    for path in paths:
        if not _holds_stories(path):
            raise DorbError(f"{urls} picks among .story files, and {path} is not one")
        files |= {file.name.partition(".")[0].lower(): file for file in find_files(path, ".story")}
    listed = []
    for number, line in enumerate(read_lines(urls, encoding, allow_cr=True), 1):
        if url := line.strip():
            name = hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()
            if name not in files:
                raise DorbError(
                    f"{urls}, line {number}: {name}.story, the story of {url}, "
                    f"is not in {', '.join(map(str, paths[:3]))}{', ...' if paths[3:] else ''}"
                )
            listed.append(files[name])
    if not listed:
        raise DorbError(f"{urls} lists no URLs")
    return listed


def _read_story(path: Path, encoding: str) -> Story:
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


def _read_table(path: Path, encoding: str, lang: str) -> Iterator[Story]:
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


def _read_line_files(paths: Sequence[Path], encoding: str, lang: str) -> Iterator[Story]:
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
