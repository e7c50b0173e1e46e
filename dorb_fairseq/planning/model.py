"""The relational graph convolutional network that scores each triple as the next to state."""

import torch
from torch import Tensor, nn

from dorb_fairseq.planning.graph import MARKS, GraphBatch

WIDTH = 100
LAYERS = 2
DROPOUT = 0.1
# Training hides whole names, so that the graph's shape alone can order new ones.
HIDDEN_NAMES = 0.2

# The columns of `GraphBatch.triples` that each kind of edge leads from and to.
RELATIONS = ((0, 1), (2, 1), (1, 0), (1, 2))


class RelationalLayer(nn.Module):
    """ReLU of a map of the node plus, for each relation, a map of its neighbours' mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.relations = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in RELATIONS)

    def forward(self, nodes: Tensor, triples: Tensor) -> Tensor:
        total = self.own(nodes)  # [N, width]
        for relation, (source, target) in zip(self.relations, RELATIONS, strict=True):
            targets = triples[:, target]
            messages = relation(nodes.index_select(0, triples[:, source]))  # [T, width]
            total.index_add_(0, targets, messages / targets.bincount()[targets, None])
        return total.relu()


class PlanNetwork(nn.Module):
    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        # The mean of a node's known words, and zero where it has none.
        self.embedding = nn.EmbeddingBag(vocabulary_size, WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.marks = nn.Linear(MARKS, WIDTH)
        self.layers = nn.ModuleList(RelationalLayer(WIDTH) for _ in range(LAYERS))
        self.query = nn.Linear(WIDTH, WIDTH)

    def forward(self, batch: GraphBatch, visited: Tensor, last: Tensor) -> Tensor:
        """Scores shaped as `batch.slots`, minus infinity for padding and for visited triples."""
        names = self.embedding(batch.words, batch.word_offsets)  # [N, WIDTH]
        if self.training:
            names = names * (torch.rand(len(names), 1) >= HIDDEN_NAMES)
        nodes = (names + self.marks(batch.marks(visited, last).to(names))).relu()
        for layer in self.layers:
            nodes = nodes + layer(nodes, batch.triples)

        predicates = nodes.index_select(0, batch.triples[:, 1])  # [T, WIDTH]
        predicates = nn.functional.dropout(predicates, DROPOUT, self.training)
        sums = predicates.new_zeros(len(batch.slots), WIDTH)
        sums.index_add_(0, batch.graph_of_triple, predicates)
        queries = self.query(sums / batch.slots.sum(1, keepdim=True))  # [graphs, WIDTH]
        scores = (predicates * queries.index_select(0, batch.graph_of_triple)).sum(1) / WIDTH**0.5
        table = scores.new_full(batch.slots.shape, -torch.inf).masked_scatter(batch.slots, scores)
        return table.masked_fill(visited, -torch.inf)
