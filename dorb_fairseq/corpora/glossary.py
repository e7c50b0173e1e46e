"""Reads a glossary: a table of source terms and their translations, with or without a header."""

import locale
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dorb_fairseq.corpora.json_files import read_json
from dorb_fairseq.corpora.table_columns import texts_of
from dorb_fairseq.corpora.table_files import read_rows
from dorb_fairseq.corpora.table_rows import Layout, Row
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import EncodingError, content_suffix, require_paths, text_encoding
from dorb_fairseq.text.languages import language_of
from dorb_fairseq.text.normalise import name_key

_SOURCE_NAMES = ("source", "src", "source term", "source_term", "term")
_TARGET_NAMES = ("target", "tgt", "target term", "target_term", "translation")
_ALSO_OF_NUMBERS = ("id", "no", "nr")  # columns, as well as languages
# Codes and names, such as `de`, `de_at`, `german` and `deutsch`, each with its language's code.
_LANGUAGES = {name: full.partition("_")[0] for name, full in locale.locale_alias.items()}


def read_glossary(path: Path, lang: str, encoding: str) -> list[tuple[str, str]]:
    """Each source term with a translation into `lang`. A term may come with several."""
    require_paths([path])
    try:
        return _entries(path, *_find_columns(path, lang, Layout(text_encoding(encoding))))
    except EncodingError as error:
        error.flag = ":encoding=NAME"
        raise DorbError(str(error)) from error


def _entries(path: Path, rows: Iterable[Row], source: str, target: str) -> list[tuple[str, str]]:
    entries = []
    for row in rows:
        terms, translations = (
            [text for text in texts_of(row, name) if text] for name in (source, target)
        )
        if bool(terms) != bool(translations):
            raise DorbError(
                f"{row.place} needs a term and its translation: fill or remove it, "
                "and below a title add the header source,target"
            )
        entries += [(term, translation) for term in terms for translation in translations]
    if not entries:
        raise DorbError(f"{path} has no terms")
    return entries


def _find_columns(path: Path, lang: str, layout: Layout) -> tuple[Iterable[Row], str, str]:
    """The rows, and the names of their two columns."""
    columns = ("source", "target")
    if content_suffix(path) == ".json":
        with suppress(DorbError):
            pairs = read_json(path, dict[str, str | list[str]], layout.encoding)
            if str in map(type, pairs.values()) or not _header(list(pairs), lang):  # or columns
                rows = [Row(str(path), dict(zip(columns, x, strict=True))) for x in pairs.items()]
                return rows, *columns
    # These tell a header from a title. Most codes are also words, and could be an entry.
    wanted = [*_SOURCE_NAMES, *_TARGET_NAMES, *(x for x in _LANGUAGES if len(x) > 3), "en", lang]
    with suppress(DorbError, StopIteration):  # a first entry need not be a valid header
        if names := _header(list(next(read_rows(path, wanted, layout)).cells), lang):
            return read_rows(path, wanted, layout), *names
    return read_rows(path, (), layout._replace(columns=columns)), *columns


def _header(names: Sequence[str], lang: str) -> tuple[str, str] | None:
    """The source's and the target's column, by their usual names or by their languages."""
    spoken = {name: _language(name_key(name)) for name in names}
    others = [name for name in names if spoken[name] not in (None, lang)]
    sources = [name for name in names if name_key(name) in _SOURCE_NAMES]
    sources = sources or sorted(others, key=lambda name: name_key(name) in _ALSO_OF_NUMBERS)
    targets = [name for name in names if name_key(name) in _TARGET_NAMES]
    targets = targets or [name for name in names if spoken[name] == lang]
    return (sources[0], targets[0]) if sources and targets else None


def _language(name: str) -> str | None:
    code = language_of(name) if name.isalpha() and len(name) > 3 else name
    return _LANGUAGES.get(name.replace("-", "_"), code if code != name else None)
