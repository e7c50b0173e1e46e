"""Words that a model generates, and those outside its vocabulary, which it can only copy."""

import torch
import torch.nn.functional as F
from fairseq.data import Dictionary
from torch import Tensor, nn

from dorb_fairseq.prepared.words import SLOTS

# The log-probability of what can be neither generated nor copied. Finite, for label smoothing.
IMPOSSIBLE = -40.0


def generated_size(dictionary: Dictionary) -> int:
    """How many entries come before the slots, if the dictionary has any."""
    return dictionary.index(SLOTS[0]) if SLOTS[0] in dictionary else len(dictionary)


class WordEmbedding(nn.Embedding):
    """Gives every unknown word the zero vector, which the prior too reads as no vector."""

    def __init__(self, dictionary: Dictionary, width: int) -> None:
        super().__init__(generated_size(dictionary), width, padding_idx=dictionary.pad())
        self.weight.data *= 0.3
        self._blank = dictionary.pad()

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens.masked_fill(tokens >= self.num_embeddings, self._blank))


def without_copying(logits: Tensor, size: int) -> Tensor:
    """Float32 scores [N, V] of a model that only generates, and so never writes a slot."""
    slots = size - logits.size(1)
    if not slots:
        return logits.float()
    return F.pad(logits.float().log_softmax(-1), (0, slots), value=IMPOSSIBLE)


def mix(logits: Tensor, gate: Tensor, attention: Tensor, source: Tensor, size: int) -> Tensor:
    """log(g * softmax(logits) + (1 - g) * attention on each word), with g = sigmoid(gate).

    Args:
        logits: [N, *], for the entries before the slots.
        gate: [N, 1].
        attention: [N, S], float32.
        source: [N, S], the token at each position.
        size: V. The result is float32 [N, V].
    """
    gate = gate.float()
    generated = logits.float().log_softmax(-1) + F.logsigmoid(gate)
    own = generated.gather(1, source.clamp(max=logits.size(1) - 1))
    own = own.masked_fill(source >= logits.size(1), IMPOSSIBLE)

    # Only the S columns of the source change, so the rest never leave log space.
    words, order = source.sort()
    first = torch.searchsorted(words, words)  # where the run of each sorted word begins
    mass = torch.zeros_like(attention).scatter_add(1, first, attention.gather(1, order))
    copied = mass.clamp(min=torch.finfo(mass.dtype).tiny).log() + F.logsigmoid(-gate)
    mixed = torch.logaddexp(own.gather(1, order), copied)

    # A word's later positions write to a spare column.
    is_first = first == torch.arange(source.size(1), device=source.device)
    scores = F.pad(generated, (0, size + 1 - logits.size(1)), value=IMPOSSIBLE)
    return scores.scatter_(1, words.where(is_first, size), mixed)[:, :size]
