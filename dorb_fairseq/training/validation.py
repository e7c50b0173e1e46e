"""Decodes validation data, and scores the outputs with every reward and metric."""

import hashlib
import json
import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from dorb_fairseq.decoding.adapter import without_dropout
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.decoding.policy import Sampler
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, Reward
from dorb_fairseq.training import processes
from dorb_fairseq.training.measured import Measured
from dorb_fairseq.training.reward_set import RewardSet

BATCH_TOKENS = 4096  # decoding keeps no graph, so this is small beside a training batch
_SHOWCASE_SIZE = 5


@dataclass(frozen=True)
class Validation:
    """A model, the data that it is judged on, and what it is judged by."""

    model: Any
    sampler: Sampler
    rewards: RewardSet
    split: str
    dataset: Any
    indices: list[int]  # of the inputs that are not too long for the model
    prepare: Callable[[Batch], Batch]  # moves a batch to the model's device and precision

    def __post_init__(self) -> None:
        if not self.indices or self.collate(self.indices[:1]).get("target") is None:
            lack = "has no targets" if self.indices else "is empty"
            raise DorbError(f"the validation set {self.split!r} {lack}, and every round scores it")

    def collate(self, indices: Iterable[int]) -> Batch:
        return self.dataset.collater([self.dataset[int(index)] for index in indices])

    def batches(
        self, indices: Iterable[int], outputs: int = 1, max_inputs: int | None = None
    ) -> list[Batch]:
        """Of inputs of like length, and small enough to decode this many `outputs` for each."""
        if not (ordered := self.by_length(indices)):
            return []
        max_tokens = max(BATCH_TOKENS // outputs, int(self.dataset.num_tokens(ordered[-1])))
        groups = self.dataset.batch_by_size(
            np.array(ordered, dtype=np.int64), max_tokens=max_tokens, max_sentences=max_inputs
        )
        return [self.collate(group) for group in groups]

    def by_length(self, indices: Iterable[int]) -> list[int]:
        return sorted(indices, key=lambda index: (self.dataset.num_tokens(index), index))


class ValidationSubset:
    """One fixed subset. Of P processes, each takes every Pth input, short and long ones alike."""

    def __init__(
        self, validation: Validation, size: int, beam: Beam | None = None, cache_tokens: int = 0
    ) -> None:
        """At most `size` inputs, or all for 0. Without a `beam`, they are decoded greedily.

        With one, a batch's KV cache may hold `cache_tokens`.
        """
        self._validation, self._beam, self._cache_tokens = validation, beam, cache_tokens
        subset = validation.indices
        if 0 < size < len(subset):
            subset = random.Random(0).sample(subset, size)  # runs of any --seed share these inputs
        self._indices = subset = validation.by_length(subset)
        self.size = len(subset)

        max_inputs = max(1, cache_tokens // (beam.beam * beam.max_len_b)) if beam else None
        own = subset[processes.rank() :: processes.count()]
        self._batches = validation.batches(own, max_inputs=max_inputs)
        self._examples = [validation.sampler.codec.examples(batch) for batch in self._batches]
        spread = subset[:: max(1, len(subset) // _SHOWCASE_SIZE)][:_SHOWCASE_SIZE]
        self.showcase = validation.prepare(validation.collate(spread))  # for the report

    def examples(self) -> list[Example]:
        """Those of all processes, which call this together, in the order of `measure`'s rows."""
        numbers = [number for batch in self._batches for number in batch["id"].tolist()]
        own = list(zip(numbers, chain(*self._examples), strict=True))
        return [example for _, example in sorted(chain(*processes.gather(own)), key=itemgetter(0))]

    def fingerprint(self) -> str:
        """Of the inputs, references and languages. All processes call this together."""
        texts = sorted((e.source, *e.references, *filter(None, [e.lang])) for e in self.examples())
        return hashlib.sha256(json.dumps(texts).encode()).hexdigest()

    def parts(self, size: int) -> list[tuple[np.ndarray, "ValidationSubset"]]:
        """Shares the inputs out, about `size` to a part. Each comes with its rows of `measure`."""
        indices = np.array(self._indices)
        ids = np.array([int(self._validation.collate([index])["id"]) for index in indices])
        count = math.ceil(self.size / (size or self.size))
        owners = np.unique(ids, return_inverse=True)[1] % count  # several languages share an id
        parts = []
        for number in np.unique(owners):
            own = replace(self._validation, indices=indices[owners == number].tolist())
            part = ValidationSubset(own, 0, self._beam, self._cache_tokens)
            parts.append((owners[ids.argsort()] == number, part))
        return parts

    def measure(self, only: Sequence[Reward] = ()) -> Measured:
        """All processes call this together. Rows are in the same order for any number of them."""
        model, sampler = self._validation.model, self._validation.sampler
        rewards, own = only or list(self._validation.rewards.by_name.values()), []
        with torch.no_grad(), without_dropout(model):
            for batch, examples in zip(self._batches, self._examples, strict=True):
                prepared = self._validation.prepare(batch)
                texts, found = decode_and_score(
                    model, sampler, rewards, prepared, examples, self._beam
                )
                own.append((batch["id"].numpy(), np.array(texts, dtype=object), *found))
        batches = [batch for batches in processes.gather(own) for batch in batches]
        ids, outputs, sizes, *statistics = map(np.concatenate, zip(*batches, strict=True))
        order = ids.argsort(kind="stable")
        by_name = {reward.name: x[order] for reward, x in zip(rewards, statistics, strict=True)}
        return Measured(by_name, float(sizes[:, 0].mean()), outputs[order].tolist())


def decode_and_score(
    model: Any,
    sampler: Sampler,
    rewards: Iterable[Reward],
    batch: Batch,
    examples: Sequence[Example],
    beam: Beam | None = None,
) -> tuple[list[str], list[np.ndarray]]:
    """The outputs. Then their lengths and whether they were cut [B, 2], and the statistics."""
    limits = beam.limits(batch["net_input"]["src_lengths"]) if beam else None
    policy = sampler.policy(model, batch, limits=limits)
    outputs = policy.beam_search(beam) if beam else policy.greedy()
    texts = sampler.codec.texts(outputs.tokens, examples)
    sizes = torch.column_stack([policy.is_real(outputs).sum(1), policy.is_cut(outputs)])
    statistics = (reward.statistics(texts, list(examples)) for reward in rewards)
    return texts, [sizes.cpu().numpy(), *statistics]
