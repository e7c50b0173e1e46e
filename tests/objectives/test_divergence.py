import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.objectives.divergence import output_divergence

STOP, BARRED = 2, 3
OUTPUTS = [(STOP,), *((a, STOP) for a in (0, 1)), *itertools.product((0, 1), (0, 1), (0, 1, STOP))]
PREFIXES = sorted({output[:n] for output in OUTPUTS for n in range(len(output))})


def along(table, output):
    """The distributions [T, V] of a model that is a table with a row for each prefix."""
    rows = table[[PREFIXES.index(output[:n]) for n in range(len(output))]]
    return rows.index_fill(1, torch.tensor(BARRED), -torch.inf).log_softmax(-1)


@given(st.integers(0, 999))
def test_value_and_gradient_are_on_average_those_of_the_kl_between_whole_outputs(seed):
    torch.manual_seed(seed)
    now, start = torch.randn(2, len(PREFIXES), 4, dtype=torch.float64)
    now.requires_grad_()
    exact = mean_loss = mean_value = 0
    for output in OUTPUTS:
        tokens = torch.tensor([output])
        p, q = (along(table, output).gather(1, tokens.T).sum() for table in (now, start))
        loss, value = output_divergence(
            along(now, output), along(start, output), tokens, tokens >= 0
        )
        exact += p.exp() * (p - q)
        mean_loss += p.exp().detach() * loss
        mean_value += p.exp().item() * value.item()
    assert mean_value == pytest.approx(exact.item())
    torch.testing.assert_close(*(torch.autograd.grad(x, now)[0] for x in (mean_loss, exact)))
