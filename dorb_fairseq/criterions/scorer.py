"""The rewards in force, as one function from outputs to numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dorb_fairseq.criterions.batches import BatchReader
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.policy import Outputs
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward
from dorb_fairseq.rewards.base import ratio


@dataclass
class Scorer:
    reader: BatchReader
    examples: Sequence[Example]  # the batch's B
    rewards: Mapping[Reward, float]  # and their weights
    adds_one_to_bleu: bool
    stopwatch: Stopwatch

    @property
    def name(self) -> str:
        return ",".join(sorted(reward.name for reward in self.rewards))

    def __call__(self, outputs: Outputs) -> Tensor:
        """The rewards [P]. Rollouts and prefixes often agree, and each is scored only once."""
        # A user's reward may be a network, and must behave as it does in validation.
        no_autocast = torch.autocast(outputs.tokens.device.type, enabled=False)
        with self.stopwatch("rewards"), torch.no_grad(), no_autocast:
            distinct: dict[tuple[int, str], int] = {}
            keys = zip(outputs.inputs.tolist(), self.reader.pieces(outputs.tokens), strict=True)
            places = [distinct.setdefault(key, len(distinct)) for key in keys]
            texts = [self.reader.text(pieces, self.examples[row]) for row, pieces in distinct]
            examples = [self.examples[row] for row, _ in distinct]
            total = torch.zeros(len(texts))
            for reward, weight in self.rewards.items():
                total += weight * torch.tensor(self._score(reward, texts, examples))
            return total[places].to(outputs.tokens.device)

    def _score(self, reward: Reward, texts: list[str], examples: list[Example]) -> list[float]:
        from dorb_fairseq.rewards.bleu import Bleu  # rewards are imported on use

        if self.adds_one_to_bleu and isinstance(reward, Bleu):
            return _add_one_bleu(reward.statistics(texts, examples)).tolist()
        return reward(texts, examples)


def _add_one_bleu(statistics: np.ndarray) -> np.ndarray:
    """Sentence BLEU with one more match and one more n-gram for every n above 1."""
    length, reference_length = statistics[:, 0], statistics[:, 1]
    matches, ngrams = np.hsplit(statistics[:, 2:], 2)
    extra = np.arange(matches.shape[1]) > 0
    precision = ratio(matches + extra, ngrams + extra).prod(axis=1) ** (1 / len(extra))
    return precision * np.exp(np.minimum(1 - ratio(reference_length, length), 0))
