"""Records in every checkpoint what its token ids mean, and refuses data in which they differ.

With a vocabulary of the same size, weights would load without complaint and write nonsense.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from fairseq.tasks.multilingual_translation import MultilingualTranslationTask

from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method
from dorb_fairseq.tasks.base import PreparedTask

KEY = "dorb_vocabularies"  # in the task's state, which fairseq hands over before building a model
FORMAT_VERSION = 1

# Left out of the digest: tasks append different ones, and users rename the spare entries.
_SPARE = re.compile(r"madeupword\d+|<mask>")
_LANGUAGE_TAG = re.compile(r"\[[\w-]+\]|__[\w-]+__")

_task_in_training: ContextVar[Any] = ContextVar("task_in_training", default=None)


def record(task: Any) -> dict[str, Any]:
    """What to add to the task's state."""
    sides = {side: _fingerprint(symbols) for side, symbols in _symbols(task).items()}
    return {KEY: {"format_version": FORMAT_VERSION, "sides": sides}}


@contextmanager
def checking_against(task: Any) -> Iterator[None]:
    """The trainer never hands a task its state, so `note_file` checks it as the file is read."""
    token = _task_in_training.set(task)
    try:
        yield
    finally:
        _task_in_training.reset(token)


def note_file(state: dict[str, Any], path: str) -> None:
    if found := (state.get("task_state") or {}).get(KEY):
        found["file"] = str(path)
        if task := _task_in_training.get():
            _check(found, task)


def load_task_state(load: Method, task: Any, state: dict[str, Any]) -> None:
    load(task, {key: value for key, value in state.items() if key != KEY})
    if KEY in state:
        _check(state[KEY], task)


def _symbols(task: Any) -> dict[str, Sequence[str]]:
    """Those of each dictionary that the task has."""
    dictionaries = {}
    if isinstance(task, MultilingualTranslationTask):  # its source and target change with the pair
        dictionaries = task.dicts
    else:
        for side in ("source", "target"):
            with suppress(NotImplementedError):
                dictionaries[side] = getattr(task, f"{side}_dictionary")
    return {side: x.symbols for side, x in dictionaries.items() if hasattr(x, "symbols")}


def _fingerprint(symbols: Sequence[str]) -> dict[str, Any]:
    size, tags = len(symbols), {}
    while size and (_SPARE.fullmatch(last := symbols[size - 1]) or _LANGUAGE_TAG.fullmatch(last)):
        size -= 1
        if _LANGUAGE_TAG.fullmatch(last):
            tags[last] = size
    return {"size": size, "sha256": _digest(symbols[:size]), "tags": tags}


def _digest(symbols: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(symbols)).encode()).hexdigest()


def _check(record: dict[str, Any], task: Any) -> None:
    file = record.get("file", "the checkpoint")
    if record["format_version"] > FORMAT_VERSION:
        raise DorbError(f"{file} is from a newer dorb_fairseq; upgrade to load it")
    flags = getattr(task, "cfg", None) or getattr(task, "args", None)  # older tasks have `args`
    data = getattr(flags, "data", None) or "this data"
    advice = (
        "prepare this with that folder's --sentencepiece-model or --hf-tokenizer"
        if isinstance(task, PreparedTask)
        else "preprocess this with those dictionaries as --srcdict and --tgtdict"
    )
    for side, symbols in _symbols(task).items():
        if not (known := record["sides"].get(side)):
            continue
        if _digest(symbols[: known["size"]]) != known["sha256"]:
            raise DorbError(
                f"{file} was trained with another vocabulary than the {side} one of {data}: "
                f"use the data that it was trained with, or {advice}"
            )
        for index in range(known["size"], len(symbols)):
            if known["tags"].get(symbols[index], index) != index:
                raise DorbError(
                    f"{file} was trained with another vocabulary, in which {symbols[index]} has "
                    "another id: list the languages in the order of its training"
                )
