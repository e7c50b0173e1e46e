"""Each layer against its equation, written out for one unpadded row at a time."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from dorb_fairseq.models import attention
from dorb_fairseq.models.encoder import BiLstm, Memory
from dorb_fairseq.models.pointer_generator import coverage_loss
from dorb_fairseq.models.question import GatedSelfAttention

PADDING = torch.tensor([[0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 0, 1]]).bool()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_the_encoder_is_torchs_bidirectional_lstm_with_padding_on_either_side():
    ours, theirs = BiLstm(5, 6, 2, dropout=0), nn.LSTM(5, 3, 2, bidirectional=True)
    for name, parameter in theirs.named_parameters():
        kind, _, place = name.partition("_l")
        lstm = ours.layers[int(place[0])][place.endswith("reverse")]
        getattr(lstm, f"{kind}_l0").data = parameter.data
    inputs = torch.randn(3, 4, 5)
    states, summary = ours(inputs, PADDING)
    for row, real in enumerate(~PADDING):
        expected, (last, _) = theirs(inputs[row, real])
        torch.testing.assert_close(states[row, real], expected)
        torch.testing.assert_close(summary[row], last[-2:].flatten())


@pytest.mark.parametrize("rows", [None, [2, 0, 2, 2, 1, 0], [1]])
@pytest.mark.parametrize("kind", ["luong", "additive"])
def test_attention_reads_each_outputs_own_input(kind, rows, monkeypatch):
    monkeypatch.setitem(attention._CHUNK_ELEMENTS, "cpu", 4 * 4 * 7)
    states = torch.randn(3, 4, 6)
    queries, coverage = torch.randn(len(rows or PADDING), 5), torch.rand(len(rows or PADDING), 4)
    if kind == "luong":
        layer, extra = attention.LuongAttention(6, 5), ()
    else:
        layer, extra = attention.AdditiveAttention(6, 5, 7, coverage=True), (coverage,)
        nn.init.normal_(layer.coverage)
    memory = Memory(states, PADDING, states[:, 0], keys=layer.key(states))
    contexts, weights = layer(queries, replace(memory, rows=rows and torch.tensor(rows)), *extra)

    for output, row in enumerate(rows or range(3)):
        real = ~PADDING[row]
        keys = layer.key(states[row, real])
        if kind == "luong":
            scores = keys @ queries[output]
        else:
            seen = coverage[output, real, None] * layer.coverage
            scores = layer.score((keys + layer.query(queries[output]) + seen).tanh())[:, 0]
        torch.testing.assert_close(weights[output, real], scores.softmax(0))
        torch.testing.assert_close(contexts[output], scores.softmax(0) @ states[row, real])


def test_gated_self_attention():
    layer, states = GatedSelfAttention(6), torch.randn(3, 4, 6)
    found = layer(states, PADDING)
    for row, real in enumerate(~PADDING):
        own = states[row, real]
        for h, result in zip(own, found[row, real], strict=True):
            both = layer.fuse_and_gate(torch.cat([h, (layer.key(own) @ h).softmax(0) @ own]))
            f, g = both[:6].tanh(), both[6:].sigmoid()
            torch.testing.assert_close(result, g * f + (1 - g) * h)


def test_coverage_charges_only_for_attention_spent_twice():
    steps = torch.tensor([[[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]])
    # Step 2: min(.6, .9) + min(.4, .1). Step 3: min(.2, 1.5) + min(.8, .5).
    torch.testing.assert_close(coverage_loss(steps), torch.tensor([[0, 0.7, 0.7]]))
