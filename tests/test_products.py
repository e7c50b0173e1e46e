import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq import products

CPU = torch.device("cpu")
needs_onednn = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN"
)


def layer_and_gradients(rows, outputs, dtype, has_bias):
    torch.manual_seed(rows)
    shapes = [(rows, 24), (outputs, 24), (outputs,)][: 2 + has_bias]
    tensors = [torch.randn(x).bfloat16().to(dtype).requires_grad_() for x in shapes]
    out = F.linear(*tensors)
    weights = torch.randn(out.shape).bfloat16().to(dtype)
    return [x.double() for x in (out, *torch.autograd.grad(out, tensors, weights))]


@needs_onednn
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("sizes", [(0, 10), (1, 10), (4, 10), (37, 10), (131, 10), (131, 70)])
@pytest.mark.parametrize("kind", ["float32", "bfloat16", "bfloat16 without units"])
def test_a_layer_and_its_gradients_are_those_of_float64(monkeypatch, kind, sizes, has_bias):
    if kind == "bfloat16" and not products.has_bfloat16_units():
        pytest.skip("this CPU has no bfloat16 units")
    monkeypatch.setattr(products, "_SMALL", 0)
    monkeypatch.setattr(products, "is_onednn_faster", lambda: True)
    monkeypatch.setattr(products, "has_bfloat16_units", lambda: kind == "bfloat16")
    dtype, error = (torch.float32, 1e-4) if kind == "float32" else (torch.bfloat16, 1e-2)
    with products.fast_products(CPU):
        found = layer_and_gradients(*sizes, dtype, has_bias)
    expected = layer_and_gradients(*sizes, torch.float64, has_bias)
    torch.testing.assert_close(found, expected, rtol=error, atol=error)


@needs_onednn
@pytest.mark.parametrize(("room", "packs"), [(10**6, 2), (24 * 10 * 4, 1), (0, 0)])
def test_decoding_packs_each_weight_once_while_there_is_room(monkeypatch, room, packs):
    monkeypatch.setattr(products, "_SMALL", 0)
    monkeypatch.setattr(products, "_PACKED_BYTES", room)
    monkeypatch.setattr(products, "is_onednn_faster", lambda: True)
    torch.manual_seed(0)
    weights = torch.randn(2, 10, 24)
    sides = [weights[0].T, weights[1].view(24, 10)]  # as `nn.Linear` and GPT-2 keep theirs
    with torch.profiler.profile() as profile, products.fast_products(CPU), products.decoding_mode():
        for rows in (1, 37, 300, 5):
            if rows == 300:
                weights *= 2  # as `max_norm` writes to an embedding that is also the output layer
            left = torch.randn(rows, 24)
            for right in (*sides, torch.randn(24, 10)):
                torch.testing.assert_close(left @ right, (left.double() @ right.double()).float())
    assert sum(x.name == "mkldnn::_reorder_linear_weight" for x in profile.events()) == packs


@needs_onednn
def test_torch_gets_its_own_kernels_back_when_the_outer_block_ends(monkeypatch):
    calls, product = [], products._product
    monkeypatch.setattr(products, "_product", lambda *x: (calls.append(1), product(*x))[1])
    square = torch.ones(4, 4, dtype=torch.bfloat16)
    with products.fast_products(CPU):
        with products.fast_products(CPU):
            square @ square
        square @ square
    square @ square
    assert len(calls) == 2


def test_other_products_and_their_errors_are_left_to_torch():
    square = torch.ones(2, 2, dtype=torch.bfloat16)
    with products.fast_products(CPU):
        assert torch.addmm(square, square, square, beta=3, alpha=2).tolist() == [[7, 7], [7, 7]]
        assert (square.long() @ square.long()).tolist() == [[2, 2], [2, 2]]
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            square @ square[:1]


@given(st.integers(1, 10**6))
def test_padding_adds_at_most_a_quarter(size):
    padded = products.padded_size(size)
    assert size <= padded <= size + max(size // 4, 3)
    assert products.padded_size(padded) == padded
