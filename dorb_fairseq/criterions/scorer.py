"""The rewards in force, as one function from outputs to numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.codec import TextCodec
from dorb_fairseq.decoding.policy import Outputs
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward
from dorb_fairseq.rewards.kernels.words import Spans, number_words


@dataclass
class Scorer:
    reader: TextCodec
    examples: Sequence[Example]  # the batch's B
    rewards: Mapping[Reward, float]  # and their weights
    cfg: ScstConfig
    stopwatch: Stopwatch

    @property
    def name(self) -> str:
        return ",".join(sorted(reward.name for reward in self.rewards))

    def __call__(self, outputs: Outputs) -> Tensor:
        """The rewards [P]. Rollouts and prefixes often agree, and each is scored only once."""
        # A user's reward may be a network, and must behave as it does in validation.
        no_autocast = torch.autocast(outputs.tokens.device.type, enabled=False)
        with self.stopwatch("rewards"), torch.no_grad(), no_autocast:
            inputs, tokens = outputs.inputs.cpu().numpy(), outputs.tokens.cpu().numpy()
            places, firsts = _number_rows(inputs, tokens)
            examples = list(map(self.examples.__getitem__, inputs[firsts].tolist()))
            texts = self.reader.texts(torch.from_numpy(tokens[firsts]), examples)
            total = np.zeros(len(texts))
            for reward, weight in self.rewards.items():
                total += weight * np.array(self._score(reward, texts, examples))
            return torch.from_numpy(total[places].astype(np.float32)).to(outputs.tokens.device)

    def _score(self, reward: Reward, texts: list[str], examples: list[Example]) -> list[float]:
        from dorb_fairseq.rewards.bleu import Bleu  # rewards are imported on use

        if isinstance(reward, Bleu):
            adds_one = self.cfg.bleu_smoothing == "add_one"
            return reward.training_scores(texts, examples, adds_one, self.cfg.bleu_reference_scale)
        return reward(texts, examples)


def _number_rows(inputs: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives an input's equal outputs one number [P], and says where each number first occurs."""
    rows = np.concatenate([inputs[:, None], tokens], axis=1, dtype=np.int32)
    bounds = np.arange(len(rows) + 1) * rows.shape[1]
    return number_words(Spans(rows.ravel(), bounds[:-1], bounds[1:]))
