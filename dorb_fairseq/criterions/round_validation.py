"""Scores one fixed subset of the validation set, each round."""

import logging
import math
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from fairseq import utils

from dorb_fairseq.criterions import ranks
from dorb_fairseq.criterions.batches import Batch, BatchReader
from dorb_fairseq.criterions.reward_set import RewardSet
from dorb_fairseq.decoding.modes import without_dropout
from dorb_fairseq.errors import DorbError

logger = logging.getLogger(__name__)

_BATCH_TOKENS = 4096  # decoding keeps no graph, so this is small beside a training batch
_SHOWCASE_SIZE = 5


class RoundValidation:
    """Of N processes, each takes every Nth input, so all get short and long ones alike."""

    def __init__(self, trainer: Any, size: int) -> None:
        self._trainer = trainer
        reader: BatchReader = trainer.get_criterion().reader
        self._rewards: RewardSet = trainer.get_criterion().rewards
        dataset, subset = _choose_subset(trainer, size)
        self.size = len(subset)
        max_tokens = max(_BATCH_TOKENS, int(dataset.num_tokens(subset[-1])))
        own = np.array(subset[ranks.rank() :: ranks.count()], dtype=np.int64)
        groups = dataset.batch_by_size(own, max_tokens=max_tokens) if len(own) else []
        self._batches = [_collate(dataset, group) for group in groups]
        self._examples = [list(reader.examples(batch)) for batch in self._batches]
        spread = subset[:: max(1, len(subset) // _SHOWCASE_SIZE)][:_SHOWCASE_SIZE]
        self.showcase = self._prepare(_collate(dataset, spread))  # short to long, for the report

    def __call__(self) -> tuple[dict[str, float], float]:
        """Each reward's corpus-level score, and the outputs' mean length in tokens."""
        model = self._trainer.get_model()
        with torch.no_grad(), without_dropout(model):
            own = [
                self._rewards.statistics(model, self._prepare(batch), examples)
                for batch, examples in zip(self._batches, self._examples, strict=True)
            ]
        measured = [batch for batches in ranks.gather(own) for batch in batches]
        # Summed exactly, so that it does not matter which process had which input.
        (tokens, _), *totals = (
            [math.fsum(column) for column in np.concatenate(rows).T.tolist()]
            for rows in zip(*measured, strict=True)
        )
        rewards = zip(self._rewards.by_name.items(), totals, strict=True)
        scores = {name: reward.corpus_score(np.array(sums)) for (name, reward), sums in rewards}
        return scores, tokens / self.size

    def _prepare(self, batch: Batch) -> Batch:
        """Moves a batch to the model's device and precision."""
        return self._trainer._prepare_sample(batch)[0]


def _collate(dataset: Any, indices: Iterable[int]) -> Batch:
    return dataset.collater([dataset[int(index)] for index in indices])


def _choose_subset(trainer: Any, size: int) -> tuple[Any, list[int]]:
    """The validation set, and the indices to score, from short to long."""
    task, flags = trainer.task, trainer.cfg.dataset
    split = "valid" if flags.combine_valid_subsets else flags.valid_subset.split(",")[0]
    dataset = task.dataset(split)
    limits = utils.resolve_max_positions(task.max_positions(), trainer.model.max_positions())
    usable = task.filter_indices_by_size(
        np.arange(len(dataset)), dataset, limits, flags.skip_invalid_size_inputs_valid_test
    ).tolist()
    if not usable:
        raise DorbError(f"the validation set {split!r} is empty, and every round scores it")
    if 0 < size < len(usable):
        # Not --seed: runs are compared on the same inputs.
        usable = random.Random(0).sample(usable, size)
    usable.sort(key=lambda index: (dataset.num_tokens(index), index))
    if _collate(dataset, usable[:1]).get("target") is None:
        raise DorbError(f"the validation set {split!r} has no targets, and every round scores it")
    logger.info("each round scores %d of the %d inputs of %r", len(usable), len(dataset), split)
    return dataset, usable
