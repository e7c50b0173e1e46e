import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.objectives import prior as prior_module
from dorb_fairseq.objectives.prior import EmbeddingPrior, adaptive_weights, stretch

# Token 0 has cosines 1, 0.6 and 0 with tokens 0, 1 and 2. Token 3 has no vector.
EMBEDDINGS = torch.tensor([[2.0, 0], [3, 4], [0, 1], [0, 0]])


def test_prior_by_hand():
    odds = [math.exp(cosine / 0.5) for cosine in (1, 0.6, 0)]
    found = EmbeddingPrior(EMBEDDINGS, 0.5).probabilities(torch.tensor([0, 3]))
    assert found[0].tolist() == pytest.approx([*(x / sum(odds) for x in odds), 0])
    assert found[1].tolist() == [0, 0, 0, 1]


def test_divergence_equals_torchs_and_survives_a_banned_token():
    prior, tokens = EmbeddingPrior(EMBEDDINGS, 0.5), torch.tensor([1, 0, 1])
    logits = torch.tensor([[1.0, 2, 3, 4], [0, 0, 0, -torch.inf], [4, 1, 0, 2]], requires_grad=True)
    found = prior.divergence(logits.log_softmax(-1), tokens)
    categorical = torch.distributions.Categorical
    expected = torch.distributions.kl_divergence(
        categorical(prior.probabilities(tokens)), categorical(logits=logits)
    )
    torch.testing.assert_close(found, expected)
    found.sum().backward()
    torch.testing.assert_close(logits.grad, logits.softmax(-1) - prior.probabilities(tokens))


def test_divergence_is_the_same_in_blocks_and_a_barred_token_gets_no_gradient(monkeypatch):
    monkeypatch.setitem(prior_module._BLOCK_ELEMENTS, "cpu", 12)
    torch.manual_seed(0)
    prior, tokens = EmbeddingPrior(EMBEDDINGS, 0.5), torch.randint(4, (11,))
    scores = torch.randn(11, 4).index_fill(1, torch.tensor(2), -torch.inf).requires_grad_()
    weights, priors = torch.rand(11), prior.probabilities(tokens)
    found = prior.divergence(scores, tokens)
    possible = [0, 1, 3]
    cross = (priors[:, possible] * scores[:, possible].log_softmax(-1)).sum(1)
    expected = priors.xlogy(priors).sum(1) - cross
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(weights @ x, scores) for x in (found, expected))
    )


@given(st.floats(0.05, 0.99), st.integers(0, 99))
def test_calibration_gives_the_commonest_token_its_share(share, seed):
    prior = EmbeddingPrior(torch.randn(60, 8, generator=torch.Generator().manual_seed(seed)))
    counts = torch.ones(60, dtype=torch.long).index_fill(0, torch.tensor(7), 1000)
    prior.calibrate(counts, share)
    assert prior.probabilities(torch.tensor([7]))[0, 7].item() == pytest.approx(share, abs=1e-3)


def test_adaptive_weights_fall_with_the_advantage_and_are_bounded():
    weights = adaptive_weights(torch.tensor([-50, -0.1, 0, 0.1, 50]), alpha=5)
    assert weights.log().tolist() == pytest.approx([2, 0.5, 0, -0.5, -2])


def test_stretch_joins_first_to_first_and_last_to_last():
    values = torch.tensor([[10.0, 11, 12, 13, 14], [20, 21, 0, 0, 0], [30, 0, 0, 0, 0]])
    found = stretch(values, torch.tensor([5, 2, 1]), torch.tensor([3, 4, 2]), steps=4)
    assert found.tolist() == [[10, 12, 14, 14], [20, 20, 21, 21], [30, 30, 30, 30]]


def test_a_token_with_the_same_vector_gets_no_share():
    prior = EmbeddingPrior(torch.tensor([[3.0, 4], [3, 4], [-4, 3]]))  # boy, Boy, apple
    shares = prior.probabilities(torch.tensor([0]))[0]
    assert shares.tolist() == pytest.approx([0.731, 0, 0.269], abs=1e-3)  # e to 1
