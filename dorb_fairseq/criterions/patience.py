"""Lets a resumed run, under any criterion, remember that validation has stopped improving."""

import logging
from typing import Any

from fairseq import checkpoint_utils
from fairseq.trainer import Trainer

from dorb_fairseq.patching import Method, around, training_scripts

logger = logging.getLogger(__name__)


@around(Trainer, "state_dict")
def _save_count(state_dict: Method, trainer: Any) -> dict[str, Any]:
    state = state_dict(trainer)
    if count := _patience_count():
        state["extra_state"]["patience"] = dict(count)
    return state


@around(checkpoint_utils, "load_checkpoint")
def _recall_validations(load: Method, cfg: Any, trainer: Any, **kwargs: Any) -> Any:
    saved, batches = load(cfg, trainer, **kwargs)
    count = _patience_count()
    count.clear()
    if not trainer.get_num_updates() or cfg.reset_meters:  # fairseq forgets its best score too
        return saved, batches

    # fairseq saves at an epoch's end before it tells the scheduler of that epoch's validation.
    place = saved["train_iterator"]
    if place.get("iterations_in_epoch") == 0 and not cfg.reset_lr_scheduler:
        trainer.lr_step(place["epoch"] - 1, saved.get("val_loss"))

    count.update(saved.get("patience", {}))
    if 0 < cfg.patience <= count.get("num_runs", 0):
        logger.info("the checkpoint has run out of --patience %d already", cfg.patience)
        trainer.cfg.optimization.max_epoch = -1
    return saved, batches


def _patience_count() -> dict[str, Any]:
    """The `best` score and the `num_runs` since, which fairseq keeps on a function."""
    return next((vars(script["should_stop_early"]) for script in training_scripts()), {})
