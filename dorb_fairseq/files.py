"""Reads users' files, which may be compressed, and writes ours whole."""

import bz2
import gzip
import io
import lzma
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.limits import MAX_LINE_LENGTH

_DRAFT = ".partial-"

# What invalid bytes are decoded to, so that their line can be named.
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


def content_suffix(path: Path) -> str:
    """The lower-cased suffix under any compression: `.xml` for `dev.XML.gz`."""
    compressed = path.suffix.lower() in _OPENERS
    return (path.with_suffix("") if compressed else path).suffix.lower()


def find_files(path: Path, suffix: str) -> list[Path]:
    """The file itself, or a folder's files of one kind at any depth, sorted."""
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if content_suffix(file) == suffix
        # Editors and macOS archives leave hidden copies, such as `._dev.xml`.
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not files:
        raise DorbError(f"{path} holds no {suffix} files")
    return files


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for reading. A missing, unreadable or damaged one raises DorbError."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise DorbError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_lines(path: Path) -> Iterator[str]:
    """Streams a UTF-8 file's lines without their ends.

    Only a line feed ends a line: corpora hold U+0085 and stray carriage returns inside sentences.
    """
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape", newline="\n")
        for number, raw in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 2), ""), 1):
            line = raw.rstrip("\r\n")
            if _UNDECODED.search(line):
                raise DorbError(f"{path}, line {number} is not UTF-8 text: save the file as UTF-8")
            if "\0" in line:  # as UTF-16 does
                raise DorbError(f"{path}, line {number} holds a NUL: save the file as UTF-8 text")
            if number == 1 and "\r" in line and not raw.endswith("\n"):
                raise DorbError(f"{path} ends its lines with CR alone: save it with LF or CRLF")
            if len(line) > MAX_LINE_LENGTH:
                raise DorbError(f"{path}, line {number} has over {MAX_LINE_LENGTH:,} characters")
            yield line


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk and its like into a DorbError that names the file."""
    try:
        yield
    except OSError as error:
        raise DorbError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def open_whole(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for writing. A reader sees the old file or the new one, never a part."""
    draft = path.parent / f"{_DRAFT}{secrets.token_hex(8)}"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # or a machine that fails could keep the name alone
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with open_whole(path) as file:
        file.write(content)


def remove_drafts(folder: Path) -> None:
    """Clears up after a process that was killed inside `open_whole`."""
    for draft in filter(Path.is_file, folder.glob(f"{_DRAFT}*")):
        draft.unlink(missing_ok=True)
