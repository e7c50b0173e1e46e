import math

import pytest
import torch

from dorb_fairseq.decoding import rescored


@pytest.mark.parametrize("temperature", [1, 0.6])
@pytest.mark.parametrize("cached", [14, 10**6])
def test_log_probabilities_and_their_gradient_are_autograds(monkeypatch, temperature, cached):
    monkeypatch.setattr(rescored, "_CACHED_SCORES", cached)
    torch.manual_seed(1)
    scores = 30 * torch.randn(9, 7, dtype=torch.float64)
    scores[:, 0] = -torch.inf  # a banned token
    scores.requires_grad_()
    rows, tokens = torch.randint(8, (40,)), torch.randint(1, 7, (40,))  # the last row is unused
    weights = torch.randn(40, dtype=torch.float64)

    found = rescored.Rescored(scores, temperature, rows, None).of(tokens)
    expected = (scores / temperature).log_softmax(-1)[rows, tokens]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, scores, weights) for x in (found, expected))
    )


@pytest.mark.parametrize(("dtype", "shift"), [(torch.bfloat16, 0), (torch.float32, -(2**16))])
def test_a_likely_token_keeps_its_small_gradient(dtype, shift):
    scores = torch.tensor([[shift, shift + 7]], dtype=dtype, requires_grad=True)
    found = rescored.Rescored(scores, 1, torch.tensor([0, 0]), None).of(torch.tensor([1, 1]))
    found.sum().backward()
    other = 1 / (1 + math.exp(7))  # less than the rounding of a score
    assert found.tolist() == pytest.approx([math.log(1 - other)] * 2, rel=1e-3)
    assert scores.grad[0].tolist() == pytest.approx([-2 * other, 2 * other], rel=1e-2)
