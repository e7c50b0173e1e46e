import torch

from dorb_fairseq.planning.model import Graph, GraphBatch, RelationalLayer

CHAIN = [("Ada", "homeTown", "Oslo"), ("Oslo", "country", "Norway")]
TANGLE = [("A", "p", "B"), ("A", "q", "B"), ("B", "p", "A"), ("C", "r", "C"), ("A", "r", "C")]


def test_a_graph_shares_entities_and_marks_what_was_visited():
    batch = GraphBatch.of(
        [Graph.of(CHAIN[:1]), Graph.of(CHAIN)], {"town": 0, "oslo": 1, "<country>": 2}
    )
    assert batch.triples.tolist() == [[1, 0, 2], [5, 3, 6], [6, 4, 7]]
    assert batch.words.tolist() == [0, 1, 0, 2, 1]
    assert batch.word_offsets.tolist() == [0, 1, 1, 2, 3, 4, 4, 5]
    visited = torch.tensor([[False, False], [True, True]])
    last = torch.tensor([[False, False], [False, True]])
    assert batch.marks(visited, last).tolist() == [
        [0, 1, 0, 0, 0],
        [1, 0, 0, 0, 0],
        [0, 0, 1, 0, 0],
        [0, 1, 0, 1, 0],  # homeTown
        [0, 1, 0, 1, 1],  # country
        [1, 0, 0, 1, 0],  # Ada
        [1, 0, 1, 1, 1],  # Oslo
        [0, 0, 1, 1, 1],  # Norway
    ]


def test_the_layer_equals_a_loop_over_nodes_and_relations():
    torch.manual_seed(0)
    layer = RelationalLayer(6).double()
    triples = GraphBatch.of([Graph.of(TANGLE), Graph.of(CHAIN)], {}).triples
    nodes = torch.randn(13, 6, dtype=torch.double, requires_grad=True)
    rows = []
    for node in range(len(nodes)):
        neighbours = (
            [s for s, p, _ in triples.tolist() if p == node],
            [o for _, p, o in triples.tolist() if p == node],
            [p for s, p, _ in triples.tolist() if s == node],
            [p for _, p, o in triples.tolist() if o == node],
        )
        total = layer.own.weight @ nodes[node] + layer.own.bias
        for relation, others in zip(layer.relations, neighbours, strict=True):
            total = total + sum(relation.weight @ nodes[other] / len(others) for other in others)
        rows.append(total.clamp(min=0))
    expected, actual = torch.stack(rows), layer(nodes, triples)
    torch.testing.assert_close(actual, expected)
    inputs = [nodes, *layer.parameters()]
    gradients = [
        torch.autograd.grad(result.square().sum(), inputs) for result in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)
