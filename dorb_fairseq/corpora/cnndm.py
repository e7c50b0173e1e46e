"""CNN/DailyMail: news articles, each with the highlights that summarise it."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.cnndm_formats import Story, read_line_files, read_story, read_table
from dorb_fairseq.corpora.table_files import is_table
from dorb_fairseq.corpora.text_or_table import holds_table
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import UTF8, content_suffix, find_files, read_lines, require_paths
from dorb_fairseq.text.sentences import split_sentences, with_full_stop

logger = logging.getLogger(__name__)

_MAX_WARNINGS = 10  # for each reason, so that the corpus's empty articles hide nothing else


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
            yield from (read_story(file, encoding) for file in find_files(path, ".story"))
        elif holds_table(path, encoding):
            yield from read_table(path, encoding, lang)
        elif len(paths) == 1:
            yield from read_line_files([path], encoding, lang)
        else:
            second = next(remaining, path)
            if second == path or _holds_stories(second):
                raise DorbError(
                    f"{path} has no file of summaries: give line files as ARTICLES SUMMARIES pairs"
                )
            yield from read_line_files([path, second], encoding, lang)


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
