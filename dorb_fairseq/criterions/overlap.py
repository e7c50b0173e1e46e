"""Scores outputs on the CPU while a GPU goes on decoding."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor

from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.policy import Outputs

Score = Callable[[Outputs], Tensor]  # P outputs to P rewards
StartScore = Callable[[Outputs], Callable[[], Tensor]]  # the same, collected later


def in_turn(score: Score) -> StartScore:
    """For a model on the CPU, which leaves no core free."""
    return lambda outputs: score(outputs).clone


@contextmanager
def in_background(score: Score, stopwatch: Stopwatch) -> Iterator[StartScore]:
    """One thread takes the batches in order, so a reward is never called twice at once."""

    def run(outputs: Outputs, device: torch.device) -> Tensor:
        # A reward's own network must stay on this process's GPU. -1 changes nothing.
        with torch.cuda.device(device if device.type == "cuda" else -1):
            return score(outputs)

    def start(outputs: Outputs) -> Callable[[], Tensor]:
        device = outputs.tokens.device
        future = worker.submit(run, Outputs(*(part.cpu() for part in outputs)), device)

        def collect() -> Tensor:
            with stopwatch("rewards"):  # only the wait delays the update
                return future.result().to(device)

        return collect

    worker = ThreadPoolExecutor(1, "rewards")
    try:
        yield start
    finally:
        worker.shutdown(cancel_futures=True)
