"""Decides what a command may do in its --save-dir: start a run, resume its own, or nothing.

This holds for any criterion, since fairseq itself overwrites whatever it finds there.
"""

import functools
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from filelock import FileLock, Timeout

from dorb_fairseq.criterions import config, settings
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import remove_drafts, writing
from dorb_fairseq.records import LOG_FILE

_LOCK_FILE = ".training.lock"
_RESETS = ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader")


@dataclass
class Origin:
    """The checkpoints that a run came from. A path alone would not do: files move and change."""

    start: str | None = None  # the path of its starting model
    start_digest: str | None = None
    restored: list[str] = field(default_factory=list)  # digests of those it has gone on from

    def has(self, path: Path) -> bool:
        """A file that is gone cannot be compared, and is given the benefit of the doubt."""
        if not path.is_file():
            return bool(self.start or self.restored)
        if self.start and not self.start_digest:  # saved without the plugin, or by version 0.1
            return not Path(self.start).is_file() or _digest(Path(self.start)) == _digest(path)
        return _digest(path) in (self.start_digest, *self.restored)


@dataclass
class Plan:
    """Whether a command starts a run or resumes one, and from which checkpoint."""

    load_flags: dict[str, Any] = field(default_factory=dict)  # replace the user's, for loading
    saved: settings.Settings | None = None  # those of the run that resumes; None for a new one
    updates: int = 0  # that it has made
    origin: Origin = field(default_factory=Origin)
    is_own_folder: bool = False  # whether it has saved checkpoints there before
    found: dict[Path, int] = field(default_factory=dict)  # the folder's checkpoints when we looked


def inspect(cfg: Any) -> Plan:
    """Reads the folder, and refuses a run that would overwrite what is not its own."""
    flags, found = cfg.checkpoint, _checkpoints(cfg.checkpoint)
    named, folder = _named_checkpoint(flags), Path(flags.save_dir)
    is_restored = flags.restore_file != "checkpoint_last.pt" and not flags.reset_optimizer
    if named and named.resolve() in [path.resolve() for path in found]:
        if not is_restored:
            raise DorbError(
                f"the run would overwrite {named}, which it starts from: use a new --save-dir"
            )
        plan = _go_back(cfg, found, named)
    elif found and not _holds_only_our_start(cfg, found, named):
        plan = _resume_own(cfg, found, named)
    else:
        plan = Plan()
        if config.is_ours(cfg):
            _refuse_shared_records(flags)
            if named and not named.is_file() and named.parent.resolve() != folder.resolve():
                raise DorbError(f"there is no checkpoint {named} to start from")
            if named and named.is_file() and is_restored:
                plan = _restore(cfg, named)
        if named and named.is_file() and not plan.saved:
            plan.origin = Origin(str(named.absolute()), _digest(named))
    plan.found = found
    return plan


def find_start(flags: Any, origin: Origin) -> Path | None:
    """The file that still holds the run's starting model, where it was or where `flags` say."""
    if not origin.start:
        return None
    for path in (Path(origin.start), _named_checkpoint(flags)):
        if path and path.is_file() and origin.start_digest in (None, _digest(path)):
            return path
    return None


@contextmanager
def occupied(flags: Any, plan: Plan) -> Iterator[None]:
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
        if _checkpoints(flags) != plan.found:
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


def _digest(path: Path) -> str:
    found = path.stat()
    return _digest_once(path.absolute(), found.st_size, found.st_ctime_ns)


@functools.cache
def _digest_once(path: Path, size: int, changed: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _origin(state: dict[str, Any]) -> Origin:
    if recorded := state["extra_state"].get("origin"):
        return Origin(**recorded)
    start = _named_checkpoint(state["cfg"].checkpoint)
    return Origin(str(start) if start else None)


def _holds_only_our_start(cfg: Any, found: dict[Path, int], named: Path | None) -> bool:
    """A run that died early left only a copy of its starting model, which this one writes again."""
    if not config.is_ours(cfg) or list(found) != [checkpoint_path(cfg.checkpoint, "best")]:
        return False
    state = read_checkpoint(*found)
    if "dorb" not in state["extra_state"] or updates_of(state):
        return False
    return _origin(state).has(named) if named else not _origin(state).start


def _refuse_shared_records(flags: Any) -> None:
    """Runs that differ in --checkpoint-suffix would still share the log and `progress.json`."""
    folder = Path(flags.save_dir)
    if (folder / LOG_FILE).exists() and (other := next(folder.glob("checkpoint_last*.pt"), None)):
        raise _taken(other, "with another --checkpoint-suffix")


def _latest(flags: Any, found: dict[Path, int]) -> Path:
    last = checkpoint_path(flags, "last")
    is_kept_up = last in found and not flags.no_last_checkpoints  # a signal writes one even so
    return last if is_kept_up else max(found, key=found.__getitem__)


def _resume_own(cfg: Any, found: dict[Path, int], named: Path | None) -> Plan:
    """The folder's run goes on if this is its command."""
    latest = _latest(cfg.checkpoint, found)
    if cfg.checkpoint.reset_optimizer and not named:
        raise _taken(latest, "which --reset-optimizer would overwrite")
    plan = _resume(cfg, latest, read_checkpoint(latest))
    if named and not plan.origin.has(named):
        raise DorbError(
            f"{latest.parent} holds another run, which did not start from the model that is now in "
            f"{named}. Use a new --save-dir, or name no checkpoint to resume that run"
        )
    is_last = latest == checkpoint_path(cfg.checkpoint, "last")
    if not (is_last or config.is_ours(cfg) or plan.saved == settings.read(cfg)):
        raise _taken(latest, "which had other settings")
    # fairseq puts the suffix into the name itself.
    name = latest.name.removesuffix(f"{cfg.checkpoint.checkpoint_suffix}.pt") + ".pt"
    plan.load_flags = _loading() if is_last else _loading(restore_file=str(latest.with_name(name)))
    plan.is_own_folder = True
    if named:  # any --reset flags were meant for that one
        plan.load_flags |= dict.fromkeys(_RESETS, False)
    return plan


def _go_back(cfg: Any, found: dict[Path, int], named: Path) -> Plan:
    """--restore-file names one of the run's own checkpoints. It goes back there only once."""
    latest = _latest(cfg.checkpoint, found)
    if latest.samefile(named):
        return _resume_own(cfg, found, None)
    if _digest(named) in _origin(read_checkpoint(latest)).restored:
        return _resume_own(cfg, found, named)
    plan = _resume(cfg, named, read_checkpoint(named))
    plan.origin.restored.append(_digest(named))
    plan.is_own_folder = True
    return plan


def _restore(cfg: Any, named: Path) -> Plan:
    """--restore-file resumes a run of the same criterion, and fine-tunes any other model."""
    state = read_checkpoint(named)
    if state["cfg"].criterion._name != cfg.criterion._name or not updates_of(state):
        return Plan(_loading(finetune_from_model=str(named)) | dict.fromkeys(_RESETS, False))
    plan = _resume(cfg, named, state)
    plan.origin.restored.append(_digest(named))
    return plan


def _resume(cfg: Any, path: Path, state: dict[str, Any]) -> Plan:
    began = state["cfg"]
    if (criterion := getattr(began.criterion, "_name", None)) != cfg.criterion._name:
        raise _taken(path, f"with --criterion {criterion}")
    return Plan(saved=settings.read(began), updates=updates_of(state), origin=_origin(state))


def _loading(**source: str) -> dict[str, Any]:
    unset = {"restore_file": "checkpoint_last.pt", "finetune_from_model": None}
    return {**unset, "continue_once": None, **source}


def _taken(path: Path, difference: str) -> DorbError:
    best = path.with_name(path.name.replace("_last", "_best"))
    return DorbError(
        f"{path.parent} holds another run, {difference}. Use a new --save-dir; to start from that "
        f"run's model, add --finetune-from-model {best if best.exists() else path}"
    )
