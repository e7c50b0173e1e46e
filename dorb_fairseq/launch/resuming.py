"""What a resumed run needs under any criterion, and fairseq leaves out of its checkpoints."""

import logging
from typing import Any

from dorb_fairseq.decoding.adapter import PretrainedModel
from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import training_scripts

logger = logging.getLogger(__name__)


def extra_state(trainer: Any) -> dict[str, Any]:
    state = {"world_size": trainer.data_parallel_world_size}
    return state | {"patience": dict(patience())} if patience() else state


def patience() -> dict[str, Any]:
    """The `best` score and the `num_runs` since, which fairseq keeps on a function."""
    return next((vars(script["should_stop_early"]) for script in training_scripts()), {})


def keep_place_in_epoch(trainer: Any, saved: dict[str, Any] | None) -> None:
    """fairseq counts one process's batches, which is the wrong place if their number changes."""
    if saved and "world_size" in saved and "iterations_in_epoch" in saved["train_iterator"]:
        place, frequencies = saved["train_iterator"], trainer.cfg.optimization.update_freq
        done = place["iterations_in_epoch"] * saved["world_size"]
        # Rounded down to a whole update, without which fairseq misses the epoch's end.
        frequency = frequencies[min(place["epoch"], len(frequencies)) - 1]
        updates = done // (trainer.data_parallel_world_size * frequency)
        place["iterations_in_epoch"] = updates * frequency


def keep_update_count(trainer: Any, updates: int) -> None:
    """After --no-save-optimizer-state fairseq would start again, over the run's own checkpoints."""
    if updates > trainer.get_num_updates():
        logger.info("the checkpoint has no optimizer state, so the run goes on with a fresh one")
        trainer.set_num_updates(updates)


def go_on(flags: Any, trainer: Any, saved: Any) -> None:
    """Once a checkpoint is loaded: restores the patience, and ends a run that is over."""
    patience().clear()
    if not (updates := trainer.get_num_updates()):
        return
    if isinstance(model := trainer.get_model(), PretrainedModel) and model.has_new_adapters:
        raise DorbError(
            "cannot resume with other --lora flags than the checkpoint's. To start a new run "
            "from its weights, use --finetune-from-model and another --save-dir"
        )
    if not flags.reset_meters:  # with which fairseq forgets its best score too
        # fairseq saves at an epoch's end before it tells the scheduler of that epoch's validation.
        place = saved["train_iterator"]
        if place.get("iterations_in_epoch") == 0 and not flags.reset_lr_scheduler:
            trainer.lr_step(place["epoch"] - 1, saved.get("val_loss"))
        patience().update(saved.get("patience", {}))

    limits, hours = trainer.cfg.optimization, trainer.cumulative_training_time() / 3600
    for is_over, reason in (
        (0 < limits.max_update <= updates, f"reached --max-update {limits.max_update}"),
        (
            0 < limits.stop_time_hours < hours,
            f"reached --stop-time-hours {limits.stop_time_hours:g}",
        ),
        (
            0 < flags.patience <= patience().get("num_runs", 0),
            f"run out of --patience {flags.patience}",
        ),
    ):
        if is_over:
            logger.info("the checkpoint has %s already", reason)
            limits.max_epoch = -1  # or fairseq would make an update before it looked at its limits
