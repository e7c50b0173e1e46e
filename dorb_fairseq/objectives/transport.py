"""OTRL's optimal-transport distance between two sequences of embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor

_PROXIMITY = 0.5  # IPOT's beta: the weight of the KL from one plan to the next
_ITERATIONS = 100
_TINY = 1e-30


@torch.no_grad()
def ipot(costs: Tensor, rows: Tensor, columns: Tensor, iterations: int = _ITERATIONS) -> Tensor:
    """The cheapest plans [P, T, S] that move even mass on `rows` to even mass on `columns`.

    By the inexact proximal point method of Xie et al. (2018): each iteration is one Sinkhorn step
    from the last plan. Unlike Sinkhorn's own, its limit is the exact solution.

    Args:
        costs: [P, T, S].
        rows: [P, T], true where there is mass. With none, the plan is 0.
        columns: [P, S], likewise.
    """
    supply = (rows / rows.sum(1, keepdim=True).clamp(min=1))[:, :, None]
    demand = (columns / columns.sum(1, keepdim=True).clamp(min=1))[:, None, :]
    kernel = (-costs / _PROXIMITY).exp()
    plan, column_scale = (supply * demand).to(costs), demand
    for _ in range(iterations):
        plan *= kernel
        row_scale = supply / (plan * column_scale).sum(2, keepdim=True).clamp(min=_TINY)
        plan *= row_scale
        column_scale = demand / plan.sum(1, keepdim=True).clamp(min=_TINY)
        plan *= column_scale
        plan.masked_fill_(plan < _TINY, 0)  # arithmetic on denormal numbers is slow
    return plan


def transport_distance(
    outputs: Tensor, references: Tensor, output_steps: Tensor, reference_steps: Tensor
) -> Tensor:
    """min over plans of sum plan_ts * (1 - cos(outputs_t, references_s)), as [P], from 0 to 2.

    The gradient of a minimum is that of its objective with the best plan held fixed.

    Args:
        outputs: [P, T, D], of which `output_steps` [P, T] count.
        references: [P, S, D], of which `reference_steps` [P, S] count.
    """
    costs = 1 - F.normalize(outputs, dim=-1) @ F.normalize(references, dim=-1).mT
    return (ipot(costs, output_steps, reference_steps) * costs).sum((1, 2))
