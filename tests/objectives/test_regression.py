import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.objectives.regression import fit, moments, predict


def test_by_hand():
    # States 0 and 2 have scatter 2 and variance 1, and scatter 4 with targets 1 and 5.
    sums = moments(torch.tensor([[0.0], [2]]), torch.tensor([1.0, 5]), torch.ones(2))
    assert fit(sums).tolist() == pytest.approx([3 - 4 / 3, 4 / (2 + 1)])


@given(st.integers(1, 20), st.integers(1, 6), st.floats(0.01, 100))
def test_sums_in_parts_give_the_minimum_of_the_penalised_error(count, width, scale):
    generator = torch.Generator().manual_seed(count)
    states = scale * torch.randn(count, width, generator=generator).double() + 3
    targets, weights = torch.rand(2, count, generator=generator).double()
    parts = zip(*(x.tensor_split(2) for x in (states, targets, weights)), strict=True)
    coefficients = fit(sum(moments(*part) for part in parts)).requires_grad_()

    mean = weights @ states / weights.sum()
    variance = weights @ (states - mean).square().sum(1) / weights.sum()
    errors = predict(coefficients, states) - targets
    (weights @ errors.square() + variance * coefficients[1:].square().sum()).backward()
    assert coefficients.grad.abs().max() < 1e-4 * max(scale, 1)
