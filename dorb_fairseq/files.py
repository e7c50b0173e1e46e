"""Reads users' files, which may be compressed, and writes ours whole."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import secrets
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.limits import MAX_LINE_LENGTH

UTF8 = "utf-8-sig"  # with or without a BOM

_DRAFT = ".partial-"
_ENOUGH_TO_RECOGNISE = 1 << 24  # bytes; a PDF states its maker near its end
_MAX_ROW_BYTES = 1 << 26  # 100 regions of 2,048 numbers take one megabyte

_CR_ENDS_FIRST_LINE = re.compile(r"[^\r\n]*\r+[^\r\n]")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


class EncodingError(DorbError):
    """A caller whose file has a flag of its own for the encoding sets `flag`."""

    flag = "--encoding"

    def __str__(self) -> str:
        path, encoding, cause = self.args
        if isinstance(cause, UnicodeDecodeError):
            cause = f"at {cause.object[max(cause.start - 20, 0) : cause.end + 10]!r}"
        return (
            f"{path} is not {encoding.upper().removesuffix('-SIG')} text ({cause}): "
            f"save the file as UTF-8, or pass {self.flag}, "
            "such as cp1252 for Excel's CSV or utf-16 for its Unicode text"
        )


def text_encoding(name: str) -> str:
    """What to open a file with, when a user has named its encoding."""
    try:
        "".encode(name)  # which also refuses a codec that is not for text, such as base64
    except (LookupError, ValueError) as error:
        raise DorbError(f"{name!r} is not an encoding such as cp1252") from error
    return UTF8 if codecs.lookup(name).name == "utf-8" else name


def content_suffix(path: Path) -> str:
    """The lower-cased suffix under any compression: `.xml` for `dev.XML.gz`."""
    compressed = path.suffix.lower() in _OPENERS
    return (path.with_suffix("") if compressed else path).suffix.lower()


def require_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise DorbError(f"there is no file or folder {path}")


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
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Opens a file for reading. A missing, unreadable or damaged one raises DorbError."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise DorbError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def open_text(path: Path, encoding: str = UTF8) -> Iterator["io.TextIOWrapper[io.BufferedReader]"]:
    """The same for text, which must be in `encoding`."""
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding, newline="\n")
        except UnicodeError as error:
            raise EncodingError(path, encoding, error) from error


def read_start(path: Path, encoding: str = UTF8) -> str:
    """Enough to tell a format by. Empty for a pipe, which can be read only once."""
    if not path.is_file():
        return ""
    with open_bytes(path) as file:
        return file.read(MAX_LINE_LENGTH).decode(encoding, "replace").lstrip()


def read_lines(path: Path, encoding: str = UTF8, allow_cr: bool = False) -> Iterator[str]:
    """Streams a file's lines without their ends.

    Only a line feed ends a line: corpora hold U+0085 and stray carriage returns inside sentences.
    With `allow_cr`, so does a carriage return if the first line ends in one.
    """
    with open_text(path, encoding) as text:
        if allow_cr and _CR_ENDS_FIRST_LINE.match(text.buffer.peek(1).decode(encoding, "ignore")):
            text.reconfigure(newline=None)
        raws = iter(lambda: text.readline(MAX_LINE_LENGTH + 3), "")  # room for a BOM and CRLF
        for number, (raw, following) in enumerate(pairwise(chain(raws, [""])), 1):
            line = raw.removeprefix("\ufeff").rstrip("\r\n")  # joined files keep each one's BOM
            if "\0" in line:  # as UTF-16 does
                raise EncodingError(path, encoding, f"line {number} holds a NUL")
            if number == 1 and "\r" in line and not (following and raw.endswith("\n")):
                raise _cr_alone(path)
            if len(line) > MAX_LINE_LENGTH:
                raise DorbError(f"{path}, line {number} has over {MAX_LINE_LENGTH:,} characters")
            yield line


def read_sheet_lines(path: Path, encoding: str) -> Iterator[str]:
    """Lines for `csv`. They may end in CR, and a stray CR, which it rejects, becomes a space."""
    return (line.replace("\r", " ") for line in read_lines(path, encoding, allow_cr=True))


def read_byte_rows(path: Path) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that are not blank, stripped and undecoded, for files of many numbers."""
    with open_bytes(path) as file:
        for number, raw in enumerate(iter(lambda: file.readline(_MAX_ROW_BYTES), b""), 1):
            row = raw.removeprefix(codecs.BOM_UTF8).strip()
            if number == 1 and row.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise DorbError(f"{path} is UTF-16 text: save the file as UTF-8")
            if number == 1 and b"\r" in row and b"\0" not in row:  # binary data holds both
                raise _cr_alone(path)
            if len(raw) == _MAX_ROW_BYTES:
                raise DorbError(f"{path}, line {number} has over {_MAX_ROW_BYTES >> 20} MB")
            if row:
                yield number, row


def _cr_alone(path: Path) -> DorbError:
    return DorbError(f"{path} ends its lines with CR alone: save it with LF or CRLF")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk and its like into a DorbError that names the file."""
    try:
        yield
    except OSError as error:
        raise DorbError(f"cannot write {path}: {error.strerror or error}") from error


def require_own(path: Path, writer: str, is_own: Callable[[bytes], object]) -> None:
    """Refuses to let `writer` replace anything but an empty file or its own earlier output."""
    if not os.path.lexists(path):
        return
    if path.is_file():
        with writing(path), path.open("rb") as file:
            start = file.read(_ENOUGH_TO_RECOGNISE)
        if not start or is_own(start):
            return
    raise DorbError(f"{path} exists, and {writer} did not write it: move it, or write elsewhere")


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
                os.fsync(file.fileno())  # or a crash could leave an empty file under the name
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with open_whole(path) as file:
        file.write(content)


def write_generated(contents: Mapping[Path, bytes], writer: str) -> None:
    """For a deterministic script: refuses to replace a file whose content differs."""
    for path, content in contents.items():
        require_own(path, writer, content.startswith)
    for path, content in contents.items():
        write_whole(path, content)


def remove_drafts(folder: Path) -> None:
    """Clears up after a process that was killed inside `open_whole`."""
    for draft in filter(Path.is_file, folder.glob(f"{_DRAFT}*")):
        draft.unlink(missing_ok=True)


@contextmanager
def staged_folder(
    out: Path,
    check_existing: Callable[[Path], None],
    replace: Callable[[Path, Path], object] = Path.rename,
) -> Iterator[Path]:
    """Gives a hidden folder beside `out` to fill, which becomes `out` if no error occurs.

    If `out` holds anything, `check_existing` must raise unless `replace(new, out)` may be called.
    """

    def is_taken() -> bool:
        if out == Path.cwd():
            raise DorbError(f"--out {out} is the current folder: name a new one")
        taken = out.exists() and not (out.is_dir() and not any(out.iterdir()))
        if taken:
            check_existing(out)
        return taken

    out = out.resolve()
    is_taken()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        if is_taken():  # it may have been filled in the meantime
            replace(new, out)
        else:
            new.rename(out)


def require_new(out: Path) -> None:
    raise DorbError(f"{out} exists and is not empty: name a new folder")
