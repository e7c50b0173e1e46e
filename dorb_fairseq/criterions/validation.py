"""Decodes and scores one fixed subset of the validation set."""

import hashlib
import json
import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq import utils

from dorb_fairseq.criterions import ranks
from dorb_fairseq.criterions.reward_set import RewardSet
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.decoding.codec import Batch, TextCodec
from dorb_fairseq.decoding.modes import without_dropout
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, Reward

_BATCH_TOKENS = 4096  # decoding keeps no graph, so this is small beside a training batch
_SHOWCASE_SIZE = 5


@dataclass(frozen=True)
class Measured:
    """One model's outputs for N inputs, as the rewards counted them."""

    statistics: dict[str, np.ndarray]  # [N, S] for each reward
    length: float  # mean tokens

    def score(self, reward: Reward) -> float:
        """The corpus score on the reward's own scale, where higher is better."""
        return reward.corpus_score(self._totals(reward))

    def scores(self, rewards: Iterable[Reward]) -> dict[str, float]:
        return {reward.name: self.score(reward) for reward in rewards}

    def printed(self, rewards: Iterable[Reward]) -> dict[str, float]:
        """The corpus scores as `dorb score` prints them."""
        return {r.name: float(r.reported_scores(self._totals(r)[None])[0]) for r in rewards}

    def _totals(self, reward: Reward) -> np.ndarray:
        return np.array([math.fsum(column) for column in self.statistics[reward.name].T.tolist()])


class ValidationSubset:
    """Of P processes, each takes every Pth input, so all get short and long ones alike."""

    def __init__(self, trainer: Any, size: int, beam: Beam | None = None) -> None:
        """At most `size` inputs, or all for 0. Without a `beam`, they are decoded greedily."""
        self._trainer, self._beam = trainer, beam
        criterion, flags = trainer.get_criterion(), trainer.cfg.dataset
        reader: TextCodec = criterion.codec
        self._rewards: RewardSet = criterion.rewards
        self.split = "valid" if flags.combine_valid_subsets else flags.valid_subset.split(",")[0]
        dataset, subset = _choose_subset(trainer, self.split, size)
        self.size = len(subset)

        limits = {"max_tokens": max(_BATCH_TOKENS, int(dataset.num_tokens(subset[-1])))}
        if beam:  # its cache has the budget of rollouts
            most_tokens = beam.beam * beam.max_len_b
            limits["max_sentences"] = max(1, criterion.cfg.rollout_max_tokens // most_tokens)
        own = np.array(subset[ranks.rank() :: ranks.count()], dtype=np.int64)
        groups = dataset.batch_by_size(own, **limits) if len(own) else []
        self._batches = [_collate(dataset, group) for group in groups]
        self._examples = [list(reader.examples(batch)) for batch in self._batches]
        spread = subset[:: max(1, len(subset) // _SHOWCASE_SIZE)][:_SHOWCASE_SIZE]
        self.showcase = self._prepare(_collate(dataset, spread))  # short to long, for the report

    def examples(self) -> list[Example]:
        """Those of all processes, which call this together."""
        own = [example for examples in self._examples for example in examples]
        return [example for examples in ranks.gather(own) for example in examples]

    def fingerprint(self) -> str:
        """Of the inputs, references and languages. All processes call this together."""
        texts = sorted((e.source, *e.references, *filter(None, [e.lang])) for e in self.examples())
        return hashlib.sha256(json.dumps(texts).encode()).hexdigest()

    def measure(self) -> Measured:
        """All processes call this together. Rows are in the same order for any number of them."""
        model = self._trainer.get_model()
        with torch.no_grad(), without_dropout(model):
            own = [
                (
                    batch["id"].numpy(),
                    *self._rewards.statistics(model, self._prepare(batch), examples, self._beam),
                )
                for batch, examples in zip(self._batches, self._examples, strict=True)
            ]
        batches = [batch for batches in ranks.gather(own) for batch in batches]
        ids, sizes, *statistics = map(np.concatenate, zip(*batches, strict=True))
        order = ids.argsort(kind="stable")
        by_name = zip(self._rewards.by_name, statistics, strict=True)
        return Measured({name: rows[order] for name, rows in by_name}, float(sizes[:, 0].mean()))

    def _prepare(self, batch: Batch) -> Batch:
        """Moves a batch to the model's device and precision."""
        return self._trainer._prepare_sample(batch)[0]


def _collate(dataset: Any, indices: Iterable[int]) -> Batch:
    return dataset.collater([dataset[int(index)] for index in indices])


def _choose_subset(trainer: Any, split: str, size: int) -> tuple[Any, list[int]]:
    """The validation set, and the indices to score, from short to long."""
    task = trainer.task
    dataset = task.dataset(split)
    limits = utils.resolve_max_positions(task.max_positions(), trainer.model.max_positions())
    skips_long_inputs = trainer.cfg.dataset.skip_invalid_size_inputs_valid_test
    usable = task.filter_indices_by_size(
        np.arange(len(dataset)), dataset, limits, skips_long_inputs
    ).tolist()
    if not usable:
        raise DorbError(f"the validation set {split!r} is empty, and every round scores it")
    if 0 < size < len(usable):
        # Not --seed: runs are compared on the same inputs.
        usable = random.Random(0).sample(usable, size)
    usable.sort(key=lambda index: (dataset.num_tokens(index), index))
    if _collate(dataset, usable[:1]).get("target") is None:
        raise DorbError(f"the validation set {split!r} has no targets, and every round scores it")
    return dataset, usable
