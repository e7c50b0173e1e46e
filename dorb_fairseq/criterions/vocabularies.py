"""Records in every checkpoint what its token ids mean, and refuses data in which they differ.

With a vocabulary of the same size, weights would load without complaint and write nonsense.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from fairseq import checkpoint_utils
from fairseq.tasks import FairseqTask
from fairseq.tasks.multilingual_translation import MultilingualTranslationTask
from fairseq.trainer import Trainer

from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method, around
from dorb_fairseq.tasks.base import PreparedTask

KEY = "dorb_vocabularies"  # in the task's state, which fairseq hands over before building a model
FORMAT_VERSION = 1

# fairseq ends a dictionary with these. Tasks differ in them, and users give the spare ones a use.
_SPARE = re.compile(r"madeupword\d+|<mask>")
_LANGUAGE_TAG = re.compile(r"\[[\w-]+\]|__[\w-]+__")

_task_in_training: ContextVar[Any] = ContextVar("task_in_training", default=None)


@around(Trainer, "state_dict")
def _record(state_dict: Method, trainer: Any) -> dict[str, Any]:
    state = state_dict(trainer)
    sides = {side: _fingerprint(symbols) for side, symbols in _symbols(trainer.task).items()}
    record = {"format_version": FORMAT_VERSION, "sides": sides}
    state["task_state"] = {**(state["task_state"] or {}), KEY: record}
    return state


@around(Trainer, "load_checkpoint")
def _check_to_train(load: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """The trainer never hands a task its state, so the check is made as the file is read."""
    token = _task_in_training.set(trainer.task)
    try:
        return load(trainer, *args, **kwargs)
    finally:
        _task_in_training.reset(token)


@around(checkpoint_utils, "load_checkpoint_to_cpu")
def _note_file(load: Method, path: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    state = load(path, *args, **kwargs)
    if record := (state.get("task_state") or {}).get(KEY):
        record["file"] = str(path)
        if task := _task_in_training.get():
            _check(record, task)
    return state


@around(FairseqTask, "load_state_dict")
def _check_to_run(load: Method, task: Any, state: dict[str, Any]) -> None:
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
