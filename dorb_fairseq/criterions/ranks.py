"""The little that processes must tell each other. All of it works in a single process too."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from dorb_fairseq.errors import DorbError

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every process's value, by rank."""
    values: list[Any] = [value] * count()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def decide_once(decide: Callable[[], T]) -> T:
    """The first process calls it. All get its result, or all raise its DorbError."""
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = decide()
        except DorbError as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, DorbError):
        raise outcome
    return outcome
