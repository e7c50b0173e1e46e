import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from dorb_fairseq.objectives.transport import ipot, transport_distance


def exact_cost(costs):
    rows, columns = costs.shape
    sums = np.vstack([np.eye(rows).repeat(columns, 1), np.tile(np.eye(columns), rows)])
    masses = [1 / rows] * rows + [1 / columns] * columns
    return linprog(costs.flatten(), A_eq=sums, b_eq=masses).fun


@settings(max_examples=20)
@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 999))
def test_ipot_reaches_the_linear_programs_optimum(rows, columns, seed):
    generator = torch.Generator().manual_seed(seed)
    x, y = torch.randn(2, 1, 30, 8, generator=generator)
    costs = 1 - torch.cosine_similarity(x[:, :, None], y[:, None], dim=-1)
    masks = torch.arange(30)[None] < rows, torch.arange(30)[None] < columns
    exact = exact_cost(costs[0, :rows, :columns].numpy())

    assert transport_distance(x, y, *masks).item() == pytest.approx(exact, abs=5e-3)
    plan = ipot(costs, *masks, iterations=1000)
    assert (plan * costs).sum().item() == pytest.approx(exact, abs=2e-4)
    assert plan.sum(2)[0].tolist() == pytest.approx((masks[0][0] / rows).tolist(), abs=1e-3)


def test_distance_and_gradient_by_hand():
    # (0, 1) finds its twin out of order. (1, 1) goes to (1, 0), at 1 - cos 45°, with mass 1/2.
    outputs = torch.tensor([[[0.0, 1], [1, 1]]], requires_grad=True)
    steps = torch.ones(1, 2, dtype=torch.bool)
    distance = transport_distance(outputs, torch.eye(2)[None], steps, steps)
    assert distance.item() == pytest.approx((1 - 0.5**0.5) / 2, abs=1e-3)
    distance.backward()
    slope = 0.5 / 8**0.5  # cos = x / |(x, y)| has slopes (y^2, -xy) / |(x, y)|^3
    assert outputs.grad.flatten().tolist() == pytest.approx([0, 0, -slope, slope], abs=5e-3)


def test_a_side_without_mass_costs_nothing():
    steps = torch.tensor([[True, True], [False, False]])
    vectors = torch.eye(2).expand(2, 2, 2)
    assert transport_distance(vectors, -vectors, steps, ~steps).tolist() == [0, 0]
