"""The five moments at which fairseq does not call a criterion, and ours need it to.

Without them a bandit would reset on resume, and could not tell an update from one of the several
forward passes that make it. Other criteria are left as they are.
"""

import functools
from collections.abc import Callable
from typing import Any

from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from dorb_fairseq.criterions import meters
from dorb_fairseq.criterions.criterion import PolicyGradientCriterion

Method = Callable[..., Any]


def _around(owner: type, name: str) -> Callable[[Method], Method]:
    """Replaces a method by a function that takes the original first."""

    def attach(hook: Method) -> Method:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, name, method)
        return hook

    return attach


def _ours(criterion: Any) -> PolicyGradientCriterion | None:
    return criterion if isinstance(criterion, PolicyGradientCriterion) else None


@_around(Trainer, "load_checkpoint")
def _start_run(load: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    extra_state = load(trainer, *args, **kwargs)
    if criterion := _ours(trainer.get_criterion()):
        criterion.start(trainer, extra_state)
    return extra_state


@_around(Trainer, "train_step")
def _count_update(step: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    criterion = _ours(trainer.get_criterion())
    if not (criterion and criterion.run):
        return step(trainer, *args, **kwargs)
    criterion.update.explorer.baseline.begin_update()
    with criterion.update.stopwatch("gradient"):
        logged = step(trainer, *args, **kwargs)
    criterion.run.advance_to(trainer.get_num_updates())
    return logged


@_around(Trainer, "_prepare_sample")
def _note_filler(prepare: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    batch, is_filler = prepare(trainer, *args, **kwargs)
    if criterion := _ours(trainer.get_criterion()):
        criterion.update.explorer.baseline.is_batch_filler = is_filler
    return batch, is_filler


@_around(Trainer, "state_dict")
def _save_run(state_dict: Method, trainer: Any) -> dict[str, Any]:
    state = state_dict(trainer)
    if (criterion := _ours(trainer.get_criterion())) and criterion.run:
        state["extra_state"]["dorb"] = criterion.run.state_dict()
    return state


@_around(FairseqTask, "reduce_metrics")
def _log_validation_scores(reduce: Method, task: Any, logging_outputs: Any, criterion: Any) -> None:
    reduce(task, logging_outputs, criterion)  # through the criterion's class, which has no rewards
    if _ours(criterion):
        meters.log_validation_scores(logging_outputs, criterion.rewards)
