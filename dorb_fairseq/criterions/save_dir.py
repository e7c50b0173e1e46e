"""Decides what a command may do in its --save-dir: start a run, resume its own, or nothing.

This holds for any criterion, since fairseq itself overwrites whatever it finds there.
"""

import filecmp
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from filelock import FileLock, Timeout

from dorb_fairseq.criterions import settings
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import remove_drafts, writing

_LOCK_FILE = ".training.lock"
_RESETS = ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader")


@dataclass
class Opening:
    """How a run begins."""

    load_flags: dict[str, Any] = field(default_factory=dict)  # replace the user's, for loading
    saved: settings.Settings | None = None  # those of the run that resumes; None for a new one
    updates: int = 0  # that it has made
    starts: list[str] = field(default_factory=list)  # checkpoints that it came from, oldest first
    found: dict[Path, int] = field(default_factory=dict)  # the folder's checkpoints when we looked


def inspect(cfg: Any) -> Opening:
    """Reads the folder, and refuses a run that would overwrite what is not its own."""
    flags, found = cfg.checkpoint, _checkpoints(cfg.checkpoint)
    named, folder = _named_checkpoint(flags), Path(flags.save_dir)
    is_restored = flags.restore_file != "checkpoint_last.pt" and not flags.reset_optimizer
    if named and named.resolve() in [path.resolve() for path in found]:
        if not is_restored:
            raise DorbError(
                f"the run would overwrite {named}, which it starts from: use a new --save-dir"
            )
        opening = _resume(cfg, named, read_checkpoint(named))  # the user goes back within the run
    elif found and not _holds_only_a_start(flags, found):
        opening = _resume_own(cfg, found, named)
    elif named and settings.is_ours(cfg):
        if not named.is_file() and named.parent.resolve() != folder.resolve():
            raise DorbError(f"there is no checkpoint {named} to start from")
        opening = _restore(cfg, named) if is_restored and named.is_file() else Opening()
    else:
        opening = Opening()
    if named and named.is_file() and not (opening.saved and found):
        opening.starts.append(str(named.absolute()))
    opening.found = found
    return opening


@contextmanager
def occupied(flags: Any, opening: Opening) -> Iterator[None]:
    """Keeps other runs out of the folder. The system frees the lock if this process is killed."""
    folder = Path(flags.save_dir)
    in_use = DorbError(f"another run is writing to {folder}: use a new --save-dir")
    lock = FileLock(folder / _LOCK_FILE, timeout=0)
    with writing(folder):
        try:
            lock.acquire()
        except Timeout:
            raise in_use from None
    try:
        if _checkpoints(flags) != opening.found:
            raise in_use
        remove_drafts(folder)
        yield
    finally:
        (folder / _LOCK_FILE).unlink(missing_ok=True)
        lock.release()


def checkpoint_path(flags: Any, kind: str) -> Path:
    return Path(flags.save_dir) / f"checkpoint_{kind}{flags.checkpoint_suffix}.pt"


def _checkpoints(flags: Any) -> dict[Path, int]:
    """The files that fairseq may overwrite or delete, each with the time of its writing."""
    suffix = re.escape(flags.checkpoint_suffix)
    names = re.compile(rf"checkpoint(\d+|_\d+_\d+|_best|_last|\.best_.+){suffix}\.pt")
    paths = (path for path in Path(flags.save_dir).glob("*.pt") if names.fullmatch(path.name))
    return {path: path.lstat().st_mtime_ns for path in paths}


def _named_checkpoint(flags: Any) -> Path | None:
    """The one that a config starts from, if it is a local file."""
    name = flags.finetune_from_model or flags.get("continue_once", None)
    if flags.restore_file != "checkpoint_last.pt":
        name = flags.restore_file.replace(".pt", f"{flags.checkpoint_suffix}.pt")
    return Path(name) if name and "://" not in name else None


def read_checkpoint(path: Path) -> dict[str, Any]:
    return checkpoint_utils.load_checkpoint_to_cpu(str(path))


def updates_of(state: dict[str, Any]) -> int:
    return state["optimizer_history"][-1]["num_updates"]


def _holds_only_a_start(flags: Any, found: dict[Path, int]) -> bool:
    """A run that died before its first update left only a copy of its starting model."""
    if list(found) != [checkpoint_path(flags, "best")]:
        return False
    state = read_checkpoint(*found)
    return "dorb" in state["extra_state"] and not updates_of(state)


def _resume_own(cfg: Any, found: dict[Path, int], named: Path | None) -> Opening:
    """The folder's run goes on if this is its command."""
    last = checkpoint_path(cfg.checkpoint, "last")
    latest = last if last in found else max(found, key=found.__getitem__)
    if cfg.checkpoint.reset_optimizer and not named:
        raise _taken(latest, "which --reset-optimizer would overwrite")
    opening = _resume(cfg, latest, read_checkpoint(latest))
    if named and not any(_is_same_file(named, Path(start)) for start in opening.starts):
        raise _taken(latest, f"which did not start from {named}")
    if latest != last and not settings.is_ours(cfg) and opening.saved != settings.read(cfg):
        raise _taken(latest, "which had other settings")
    opening.load_flags = _loading(continue_once=str(latest))
    if named:  # any --reset flags were meant for that one
        opening.load_flags |= dict.fromkeys(_RESETS, False)
    return opening


def _restore(cfg: Any, named: Path) -> Opening:
    """--restore-file resumes a run of the same criterion, and fine-tunes any other model."""
    state = read_checkpoint(named)
    if state["cfg"].criterion._name == cfg.criterion._name and updates_of(state):
        return _resume(cfg, named, state)
    return Opening(_loading(finetune_from_model=str(named)) | dict.fromkeys(_RESETS, False))


def _resume(cfg: Any, path: Path, state: dict[str, Any]) -> Opening:
    began = state["cfg"]
    if (criterion := getattr(began.criterion, "_name", None)) != cfg.criterion._name:
        raise _taken(path, f"with --criterion {criterion}")
    starts = state["extra_state"].get("starts")
    if starts is None:  # it was saved without the plugin, or by its first release
        starts = [str(x) for x in [_named_checkpoint(began.checkpoint)] if x]
    return Opening(saved=settings.read(began), updates=updates_of(state), starts=list(starts))


def _loading(**source: str) -> dict[str, Any]:
    unset = {"restore_file": "checkpoint_last.pt", "finetune_from_model": None}
    return {**unset, "continue_once": None, **source}


def _is_same_file(named: Path, start: Path) -> bool:
    """A file that has been moved or deleted since cannot be compared, and gets the benefit."""
    if not (named.is_file() and start.is_file()):
        return True
    return named.samefile(start) or filecmp.cmp(named, start, shallow=False)


def _taken(path: Path, difference: str) -> DorbError:
    return DorbError(
        f"{path.parent} holds another run, {difference}. Use a new --save-dir; "
        f"to start from that run's model, add --finetune-from-model {path}"
    )
