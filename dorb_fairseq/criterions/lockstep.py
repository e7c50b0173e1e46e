"""Keeps processes in step when one fails, runs out of memory, or has no batch left."""

from typing import Any

from fairseq.trainer import Trainer

from dorb_fairseq.criterions import alarm, ranks
from dorb_fairseq.criterions.criterion import ours
from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method, around

_REDUCE_AFTER_BACKWARD = ("legacy_ddp", "no_c10d")


@around(Trainer, "train_step")
def _train_or_stop_all(step: Method, trainer: Any, samples: Any, raise_oom: bool = False) -> Any:
    if ranks.count() > 1 and ours(trainer):
        # Under other backends, the rest would wait for the gradients of the skipped batch.
        raise_oom |= str(trainer.cfg.distributed_training.ddp_backend) not in _REDUCE_AFTER_BACKWARD
    with alarm.on_error():
        return step(trainer, samples, raise_oom)


@around(Trainer, "valid_step")
def _validate_or_stop_all(step: Method, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    with alarm.on_error():
        return step(trainer, *args, **kwargs)


@around(Trainer, "_aggregate_logging_outputs")
def _count_real_batches(
    add_up: Method, trainer: Any, outputs: list[Any], size: Any, *rest: Any, ignore: bool = False
) -> Any:
    criterion = ours(trainer)
    if not (criterion and criterion.training):
        return add_up(trainer, outputs, size, *rest, ignore=ignore)
    if outputs:
        criterion.last_sums = outputs[-1]
    elif criterion.last_sums:
        # All its batches ran out of memory. fairseq would send fewer numbers than the others do.
        outputs, ignore = [criterion.last_sums], True
    else:
        raise DorbError("out of memory in the first update: lower --max-tokens or --batch-size")
    if ignore and len(outputs) > 1:
        # When an epoch ends on a filler, fairseq keeps the gradients of the batches before it,
        # but leaves their size out of the divisor.
        outputs, ignore = outputs[:-1], False
        size = float(sum(output["sample_size"] for output in outputs))
    return add_up(trainer, outputs, size, *rest, ignore=ignore)
