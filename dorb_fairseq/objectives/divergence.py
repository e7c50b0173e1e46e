"""How far a model's outputs have moved from those of the model that it started as."""

from torch import Tensor


def output_divergence(
    log_probs: Tensor, start_log_probs: Tensor, tokens: Tensor, chosen: Tensor
) -> tuple[Tensor, Tensor]:
    """A loss whose gradient estimates that of KL(model || start) over whole outputs, and that KL.

    Each step's KL is exact, over the vocabulary. A token also decides which steps come after it,
    so it answers for their KL as it would for a reward. Both results are summed over the samples.

    Args:
        log_probs, start_log_probs: [N, V], at the N `chosen` [P, T] steps of samples' `tokens`.
    """
    # Both models bar the same tokens, and 0 * (inf - inf) must not arise.
    ratios = (log_probs - start_log_probs).masked_fill(log_probs.isneginf(), 0)
    steps = (log_probs.exp() * ratios).sum(-1)  # [N]
    by_sample = steps.new_zeros(chosen.shape).masked_scatter(chosen, steps.detach())
    later = (by_sample.sum(1, keepdim=True) - by_sample.cumsum(1))[chosen]
    taken = log_probs.gather(1, tokens[chosen][:, None])[:, 0]
    return (steps + later * (taken - taken.detach())).sum(), by_sample.sum()
