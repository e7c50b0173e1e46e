"""The run's rewards and metrics, and their corpus-level scores on a model's outputs."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.decoding.policy import Sampler
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward, load_reward, load_rewards
from dorb_fairseq.rewards.function import OwnReward
from dorb_fairseq.rewards.spec import split_list


class RewardSet:
    def __init__(self, cfg: ScstConfig, sampler: Sampler, train_split: str) -> None:
        self._sampler, reader = sampler, sampler.codec
        self._reader = reader
        self.by_name: dict[str, Reward] = {
            r.name: r for r in load_rewards(cfg.rewards, reader.lang)
        }
        self.arms = self.metrics = tuple(self.by_name)
        if "mean" in self.by_name:
            raise DorbError("reward_mean is taken; rename the reward with :name=OTHER")
        if cfg.bandit_metrics is not None:
            known = dict(zip(split_list(cfg.rewards), self.arms, strict=True))
            known |= {name: name for name in self.arms}
            specs = dict.fromkeys(split_list(cfg.bandit_metrics))
            self.metrics = tuple(known.get(spec) or self._add_metric(spec) for spec in specs)
            if not self.metrics:
                raise DorbError("--bandit-metrics names no metric")
        for reward in self.by_name.values():
            for lang in reader.target_langs:  # so that one it cannot score stops the run now
                reward.in_language(lang)
            if reward.needs_references and not reader.has_references:
                raise DorbError(
                    f"reward {reward.name} needs references, and the data has none: choose "
                    "--rewards that read only the source, such as faithfulness or your own"
                )
            if reward.needs_training_references:
                reward.fit(reader.references(train_split))

    def statistics(
        self, model: Any, batch: Batch, examples: list[Example], beam: Beam | None = None
    ) -> list[np.ndarray]:
        """Decodes, greedily if there is no `beam`. Gives each output's length and whether it was
        cut [B, 2], then each reward's statistics [B, S]."""
        if beam:
            limits = (beam.max_len_a * batch["net_input"]["src_lengths"] + beam.max_len_b).long()
            policy = self._sampler.policy(model, batch, limits=limits)
            outputs = policy.beam_search(beam)
        else:
            policy = self._sampler.policy(model, batch)
            outputs = policy.greedy()
        texts = self._reader.texts(outputs.tokens, examples)
        sizes = torch.column_stack([policy.is_real(outputs).sum(1), policy.is_cut(outputs)])
        return [
            sizes.cpu().numpy(),
            *(r.statistics(texts, examples) for r in self.by_name.values()),
        ]

    def measure(self, model: Any, batch: Batch) -> dict[str, float]:
        """A batch's `statistics` as sums that add up across batches and processes."""
        examples = list(self._reader.examples(batch))
        (tokens, cut), *totals = (
            x.sum(0).tolist() for x in self.statistics(model, batch, examples)
        )
        sums = {
            "_outputs": float(len(examples)),
            "_output_tokens": float(tokens),
            "_outputs_cut": float(cut),
        }
        for name, own in zip(self.by_name, totals, strict=True):
            sums |= {f"_statistic/{name}/{index}": total for index, total in enumerate(own)}
        return sums

    def totals(self, name: str, sums: Mapping[str, float]) -> np.ndarray:
        """One reward's statistics [S], from added-up results of `measure`."""
        count = self.by_name[name].num_statistics
        return np.array([float(sums[f"_statistic/{name}/{index}"]) for index in range(count)])

    def mean(self, scores: Mapping[str, float], names: Sequence[str]) -> float:
        """The mean of some rewards' corpus `scores`, in percent unless all are a user's own."""
        are_own = all(isinstance(self.by_name[name], OwnReward) for name in names)
        return fmean(scores[name] for name in names) * (1 if are_own else 100)

    def _add_metric(self, spec: str) -> str:
        metric = load_reward(spec, self._reader.lang)
        if metric.name in self.by_name and spec.lower() != metric.name:
            raise DorbError(
                f"--bandit-metrics {spec} has the name of another reward; add :name=OTHER"
            )
        self.by_name.setdefault(metric.name, metric)
        return metric.name
