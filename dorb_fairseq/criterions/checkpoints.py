"""Lets a run under any criterion be stopped at any moment, and go on with any number of processes.

fairseq writes `checkpoint_last.pt` after the other files of the same update. So once each file
appears whole or not at all, a resumed run has nothing to repair: it writes them again.
"""

import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer

from dorb_fairseq.criterions import alarm
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_whole, writing
from dorb_fairseq.patching import Method, around

logger = logging.getLogger(__name__)


@around(checkpoint_utils, "verify_checkpoint_directory")
def _try_writing(verify: Method, save_dir: str) -> None:
    """fairseq's own writes and deletes a file named `dummy`, whoever's it is."""
    with writing(Path(save_dir)):
        Path(save_dir).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=save_dir).close()


@around(checkpoint_utils, "torch_persistent_save")
def _write_whole(save: Method, state: Any, filename: str, async_write: bool = False) -> None:
    """fairseq's own tries again after an error, behind the bytes that it has already written."""
    if async_write or not PathManager.supports_rename(filename):
        save(state, filename, async_write)
        return
    with open_whole(Path(filename)) as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a failed write behind "unexpected pos"
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


@around(PathManager, "copy")
def _copy_whole(copy: Method, src_path: str, dst_path: str, overwrite: bool = False) -> Any:
    if not (overwrite and all(map(PathManager.supports_rename, (src_path, dst_path)))):
        return copy(src_path, dst_path, overwrite)
    with open_whole(Path(dst_path)) as file, Path(src_path).open("rb") as source:
        shutil.copyfileobj(source, file, 2**22)
    return True


@around(checkpoint_utils, "save_checkpoint")
def _save_or_stop_all(save: Method, *args: Any, **kwargs: Any) -> None:
    with alarm.on_error():
        save(*args, **kwargs)


@around(checkpoint_utils, "load_checkpoint")
def _begin(load: Method, cfg: Any, trainer: Any, **kwargs: Any) -> Any:
    alarm.listen()
    with alarm.on_error():
        loaded = load(cfg, trainer, **kwargs)
        if trainer.get_num_updates() and getattr(trainer.get_model(), "has_new_adapters", False):
            raise DorbError(
                "cannot resume with other --lora flags than the checkpoint's. To start a new run "
                "from its weights, use --finetune-from-model and another --save-dir"
            )
    flags = trainer.cfg.optimization
    if 0 < flags.max_update <= trainer.get_num_updates():
        logger.info("the checkpoint has reached --max-update %d already", flags.max_update)
        flags.max_epoch = -1  # fairseq would make an update before it looked at --max-update
    hours = trainer.cumulative_training_time() / 3600
    if trainer.get_num_updates() and 0 < flags.stop_time_hours < hours:
        logger.info(
            "the checkpoint has reached --stop-time-hours %g already", flags.stop_time_hours
        )
        flags.max_epoch = -1
    return loaded


@around(Trainer, "state_dict")
def _note_world_size(state_dict: Method, trainer: Any) -> dict[str, Any]:
    state = state_dict(trainer)
    state["extra_state"]["world_size"] = trainer.data_parallel_world_size
    return state


@around(Trainer, "load_checkpoint")
def _keep_place_in_epoch(load: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq counts one process's batches, so others would skip or repeat much of the epoch."""
    extra_state = load(trainer, *args, **kwargs)
    if extra_state and "world_size" in extra_state:
        place, frequencies = extra_state["train_iterator"], trainer.cfg.optimization.update_freq
        if "iterations_in_epoch" in place:
            done = place["iterations_in_epoch"] * extra_state["world_size"]
            # Back to a whole update, without which fairseq loses count of the epoch's end.
            frequency = frequencies[min(place["epoch"], len(frequencies)) - 1]
            updates = done // (trainer.data_parallel_world_size * frequency)
            place["iterations_in_epoch"] = updates * frequency
    return extra_state
