import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.decoding import kernels


def by_torch(scores, nodes, noise):
    return kernels.pick_with_torch(scores.softmax(-1), nodes, noise)


@pytest.mark.parametrize("pick", [kernels.pick_tokens, by_torch])
def test_noise_picks_the_token_whose_interval_it_falls_in(pick):
    # Intervals of node 0: token 1 has [0, 0.25) and token 3 has [0.25, 1).
    scores = torch.tensor([[0, 0.25, 0, 0.75, 0], [0.1, 0.2, 0.6, 0.1, 0]]).log()
    nodes = torch.tensor([0, 0, 0, 0, 0, 1, 1])
    noise = torch.tensor([0, 0.24, 0.26, 1 - 2**-24, 1, 0.95, kernels.GREEDY])
    assert pick(scores, nodes, noise).tolist() == [1, 1, 3, 3, 3, 3, 2]


@given(*[st.integers(1, 9)] * 4, st.integers(0, 999))
def test_attention_equals_its_definition(count, heads, width, reads, seed):
    torch.manual_seed(seed)
    queries, memory = 5 * torch.randn(count, heads, width), torch.randn(7, 2, heads, width)
    slots = torch.randint(-1, 7, (count, reads))
    slots[:, -1].clamp_(min=0)

    bias = torch.randn(heads, reads) if seed % 2 else None

    expected = torch.empty_like(queries)
    for node in range(count):
        keys, values = memory[slots[node][slots[node] >= 0]].unbind(1)
        shift = 0 if bias is None else bias.T[slots[node] >= 0]
        weights = (0.4 * (keys * queries[node]).sum(-1) + shift).softmax(0)
        expected[node] = (weights[..., None] * values).sum(0)
    for attend in (kernels.attend, kernels.attend_with_torch):
        found = attend(queries, memory, slots, 0.4, bias)
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)
