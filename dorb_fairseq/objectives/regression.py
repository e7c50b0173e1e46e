"""Ridge regression from running sums, which add up across batches and processes."""

import torch
from torch import Tensor


def moments(states: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum [C + 2, C + 2] of z z' over N rows z = (1, state [C], target)."""
    rows = torch.column_stack([torch.ones_like(targets), states, targets]).double()
    return (rows.T * weights) @ rows


def fit(sums: Tensor) -> Tensor:
    """The intercept and then the slopes, [C + 1], from added-up `moments`.

    They minimise the weighted squared error plus |slopes|^2 times the states' total variance. So
    the scale of the states does not matter, and the penalty fades as the weights add up.
    """
    count, means = sums[0, 0], sums[0, 1:] / sums[0, 0]
    scatter = sums[1:, 1:] - count * means.outer(means)
    system = scatter[:-1, :-1].clone()
    system.diagonal().add_((system.trace() / count).clamp(min=1e-9))
    slopes = torch.linalg.solve(system, scatter[:-1, -1])
    return torch.cat([(means[-1] - means[:-1] @ slopes)[None], slopes])


def predict(coefficients: Tensor, states: Tensor) -> Tensor:
    """The float32 targets [N] of `states` [N, C]."""
    return (coefficients[0] + states.double() @ coefficients[1:]).float()
