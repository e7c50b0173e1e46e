"""How many tokens of rollouts may be in memory at once."""

import logging
from dataclasses import dataclass

logger = logging.getLogger(__name__)


@dataclass
class RolloutBudget:
    tokens: int

    def chunk_size(self, rollouts: int, length: int) -> int:
        """The size of even chunks that fit, were every rollout to reach `length`."""
        chunks = -(-rollouts // max(1, self.tokens // length))
        return -(-rollouts // chunks)

    def halve(self, failed_tokens: int) -> None:
        self.tokens = failed_tokens // 2
        logger.warning(
            "rollouts ran out of memory; going on with --rollout-max-tokens %d", self.tokens
        )


def is_out_of_memory(error: RuntimeError) -> bool:
    return "out of memory" in str(error) or "can't allocate memory" in str(error)
