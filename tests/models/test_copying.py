import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.models.copying import mix, without_copying


def test_a_hand_worked_mixture():
    # A gate of 3/4. Word 1 is at two positions, and word 3 is a slot that only copying writes.
    logits, gate = torch.tensor([[0.6, 0.4]]).log(), torch.tensor([[3.0]]).log()
    attention, source = torch.tensor([[0.2, 0.4, 0.4]]), torch.tensor([[1, 3, 1]])
    expected = [[0.75 * 0.6, 0.75 * 0.4 + 0.25 * 0.6, 0, 0.25 * 0.4]]
    torch.testing.assert_close(
        mix(logits, gate, attention, source, 4).exp(), torch.tensor(expected)
    )


@given(st.integers(0, 10_000))
def test_values_and_gradients_equal_those_of_the_dense_formula(seed):
    torch.manual_seed(seed)
    logits, gate, scores = inputs = [torch.randn(3, n, requires_grad=True) for n in (5, 1, 6)]
    source, weights = torch.randint(8, (3, 6)), torch.rand(3, 8)
    ours = mix(logits, gate, scores.softmax(-1), source, 8)

    generated = torch.cat([logits.softmax(-1), torch.zeros(3, 3)], dim=1)
    copied = torch.einsum("ns,nsv->nv", scores.softmax(-1), torch.eye(8)[source])
    dense = gate.sigmoid() * generated + (1 - gate.sigmoid()) * copied
    torch.testing.assert_close(ours.exp(), dense)
    possible = dense > 0
    torch.testing.assert_close(
        torch.autograd.grad((weights * ours)[possible].sum(), inputs),
        torch.autograd.grad((weights[possible] * dense[possible].log()).sum(), inputs),
    )


def test_extreme_values_leave_every_number_finite():
    gate = torch.tensor([[200.0], [-200.0]], requires_grad=True)
    scores = torch.tensor([[0.0, -500.0]] * 2, requires_grad=True)
    mixed = mix(torch.zeros(2, 2), gate, scores.softmax(-1), torch.tensor([[0, 2]] * 2), 4)
    mixed.sum().backward()
    assert all(x.isfinite().all() for x in (mixed, gate.grad, scores.grad))


def test_a_model_that_does_not_copy_never_writes_a_slot():
    scores = without_copying(torch.tensor([[-100.0, -100.0]]), 3)
    torch.testing.assert_close(scores.softmax(-1), torch.tensor([[0.5, 0.5, 0]]))
