"""Says in one line why a checkpoint cannot be loaded, under any criterion and in any program."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.trainer import Trainer
from omegaconf.errors import OmegaConfBaseException

from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method, around

_OTHER_SIZE = re.compile(r"embed_tokens\.weight: .*?\[(\d+), (\d+)\].*?\[(\d+), \2\]")


@around(checkpoint_utils, "load_checkpoint_to_cpu")
def _read(load: Method, path: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    try:
        return load(path, *args, **kwargs)
    except (DorbError, MemoryError, OmegaConfBaseException):  # none is the file's fault
        raise
    except Exception as error:  # torch, pickle, zip and fairseq each have errors of their own
        if not Path(path).exists():  # a remote one too, whose cause we cannot tell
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


@around(checkpoint_utils, "load_checkpoint")
def _find_start(load: Method, *args: Any, **kwargs: Any) -> Any:
    try:
        return load(*args, **kwargs)
    except ValueError as error:
        if re.fullmatch("--finetune-from-model .* does not exist", str(error)):
            raise DorbError(str(error)) from None
        raise


@around(Trainer, "load_checkpoint")
def _load_to_train(load: Method, trainer: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
    if Path(filename).is_dir():  # fairseq would train from random weights
        raise DorbError(f"{filename} is a folder: name a checkpoint file in it")
    with _naming_misfit([filename]):
        return load(trainer, filename, *args, **kwargs)


@around(checkpoint_utils, "load_model_ensemble_and_task")
def _load_to_run(load: Method, filenames: Sequence[str], *args: Any, **kwargs: Any) -> Any:
    try:
        with _naming_misfit(filenames):
            return load(filenames, *args, **kwargs)
    except OSError as error:
        if missing := re.fullmatch("Model file not found: (.*)", str(error)):
            raise DorbError(f"there is no checkpoint file {missing[1]}") from error
        raise


@contextmanager
def _naming_misfit(filenames: Sequence[str]) -> Iterator[None]:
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
