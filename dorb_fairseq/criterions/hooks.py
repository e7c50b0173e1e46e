"""The moments in an update at which fairseq does not call a criterion, and ours need it to.

Without them a bandit would reset on resume, and could not tell an update from one of the several
forward passes that make it. Other criteria are left as they are.
"""

from typing import Any

from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from dorb_fairseq.criterions import alarm, meters
from dorb_fairseq.criterions.criterion import PolicyGradientCriterion, ours
from dorb_fairseq.patching import Method, around


@around(Trainer, "train_step")
def _count_update(step: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    criterion = ours(trainer)
    if not (criterion and criterion.run):
        return step(trainer, *args, **kwargs)
    criterion.update.explorer.baseline.begin_update()
    with criterion.update.stopwatch("gradient"):
        logged = step(trainer, *args, **kwargs)
    with alarm.on_error():
        criterion.run.advance_to(trainer.get_num_updates())
    return logged


@around(Trainer, "_prepare_sample")
def _note_filler(prepare: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    batch, is_filler = prepare(trainer, *args, **kwargs)
    if criterion := ours(trainer):
        criterion.update.explorer.baseline.is_batch_filler = is_filler
    return batch, is_filler


@around(Trainer, "state_dict")
def _save_run(state_dict: Method, trainer: Any) -> dict[str, Any]:
    state = state_dict(trainer)
    if (criterion := ours(trainer)) and criterion.run:
        state["extra_state"]["dorb"] = criterion.run.state_dict()
    return state


@around(FairseqTask, "reduce_metrics")
def _log_validation_scores(reduce: Method, task: Any, logging_outputs: Any, criterion: Any) -> None:
    reduce(task, logging_outputs, criterion)  # through the criterion's class, which has no rewards
    if isinstance(criterion, PolicyGradientCriterion):
        meters.log_validation_scores(logging_outputs, criterion.rewards)
