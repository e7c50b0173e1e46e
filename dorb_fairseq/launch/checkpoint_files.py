"""Writes each checkpoint whole or not at all, and says in one line why one cannot be loaded.

fairseq writes `checkpoint_last.pt` after the other files of the same update. So a run that was
killed has nothing to repair: it resumes from that file, and writes the others again.
"""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from fairseq.file_io import PathManager
from omegaconf.errors import OmegaConfBaseException

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_whole, writing
from dorb_fairseq.patching import Method

_OTHER_SIZE = re.compile(r"embed_tokens\.weight: .*?\[(\d+), (\d+)\].*?\[(\d+), \2\]")


def try_writing(verify: Method, save_dir: str) -> None:
    """fairseq's own writes and deletes a file named `dummy`, whoever's it is."""
    with writing(Path(save_dir)):
        Path(save_dir).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=save_dir).close()


def save_whole(save: Method, state: Any, filename: str, async_write: bool = False) -> None:
    """fairseq's own retries after an error, and appends to the bytes that it has written."""
    if async_write or not PathManager.supports_rename(filename):
        save(state, filename, async_write)
        return
    with open_whole(Path(filename)) as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a failed write behind "unexpected pos"
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def copy_whole(copy: Method, src_path: str, dst_path: str, overwrite: bool = False) -> Any:
    if not (overwrite and all(map(PathManager.supports_rename, (src_path, dst_path)))):
        return copy(src_path, dst_path, overwrite)
    with open_whole(Path(dst_path)) as file, Path(src_path).open("rb") as source:
        shutil.copyfileobj(source, file, 2**22)
    return True


@contextmanager
def naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (DorbError, MemoryError, OmegaConfBaseException):  # none is the file's fault
        raise
    except Exception as error:  # torch, pickle, zip and fairseq each have errors of their own
        if not Path(path).exists():  # or it is remote, and we cannot tell the cause
            raise
        raise DorbError(f"{path} {_fault(Path(path), error)}") from error


def _fault(path: Path, error: Exception) -> str:
    try:
        with path.open("rb") as file:
            opening = file.read(2)
    except OSError as refusal:
        return f"cannot be read: {refusal.strerror}"
    if not opening:
        return "is empty"
    if opening == b"PK" and not zipfile.is_zipfile(path):
        return "is cut short: it was not written or copied to its end"
    unlisted = re.search(r"Unsupported global: GLOBAL (\S+)", str(error))
    if unlisted and opening.startswith((b"PK", b"\x80")):  # or plain text may read as a pickle
        return f"holds a {unlisted[1]}, which torch refuses to load since it could run code"
    return "is not a fairseq checkpoint, or is damaged"


def refuse_folder(filename: str) -> None:
    if Path(filename).is_dir():  # fairseq would train from random weights
        raise DorbError(f"{filename} is a folder: name a checkpoint file in it")


@contextmanager
def naming_missing() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if re.fullmatch("--finetune-from-model .* does not exist", str(error)):
            raise DorbError(str(error)) from None
        if missing := re.fullmatch("Model file not found: (.*)", str(error)):
            raise DorbError(f"there is no checkpoint file {missing[1]}") from error
        raise


@contextmanager
def naming_misfit(filenames: Sequence[str]) -> Iterator[None]:
    """For weights that do not fit the model."""
    try:
        yield
    except Exception as error:
        # The trainer replaces every such error by a bare one that blames the architecture.
        cause = error.__context__ if type(error) is Exception else error
        name = " or ".join(map(str, filenames))
        if isinstance(cause, DorbError) and cause is not error:
            raise DorbError(f"{name}: {cause}") from error
        heading, _, details = str(cause).partition("\n")
        if not heading.startswith("Error(s) in loading state_dict"):
            raise
        if sizes := _OTHER_SIZE.search(details):
            raise DorbError(
                f"{name} was trained with another vocabulary, of {int(sizes[1]):,} tokens where "
                f"this data's has {int(sizes[3]):,}: use the data that it was trained with"
            ) from error
        first = details.strip().splitlines()[0]
        raise DorbError(f"{name} does not fit this --arch and its flags: {first:.200}") from error
