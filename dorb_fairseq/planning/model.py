"""Triples as a graph, and the relational GCN that scores each as the next one to state.

The graph has a node for each entity, and one for each triple's predicate.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dorb_fairseq.errors import DorbError
from dorb_fairseq.planning.mentions import Triples, name_words, predicate_words

MAX_TRIPLES = 64  # WebNLG has 7 at most; planning takes time in the square of the number
MARKS = 5  # is a subject, is a predicate, is an object, was visited, was visited last

WIDTH = 100
LAYERS = 2
DROPOUT = 0.1
# Training hides whole names, so that the graph's shape alone can order new ones.
HIDDEN_NAMES = 0.2

# The columns of `GraphBatch.triples` that each kind of edge leads from and to.
RELATIONS = ((0, 1), (2, 1), (1, 0), (1, 2))


def check_triples(triple_sets: Iterable[Triples], what: str = "input") -> None:
    for number, triples in enumerate(triple_sets, 1):
        if len(triples) > MAX_TRIPLES:
            raise DorbError(
                f"{what} {number} has {len(triples):,} triples, "
                f"and the planner orders at most {MAX_TRIPLES}"
            )
        for triple in triples:
            if isinstance(triple, str) or len(triple) != 3:
                raise DorbError(
                    f"{what} {number}: {triple!r} is not a subject, a predicate and an object"
                )


class Graph(NamedTuple):
    """The first nodes are the triples' predicates, in order. The entities follow."""

    words: list[tuple[str, ...]]  # of each node
    ends: list[tuple[int, int]]  # each triple's subject node and object node

    @classmethod
    def of(cls, triples: Triples) -> "Graph":
        # The whole predicate is a word too: its parts serve where it is new.
        words = [(f"<{predicate}>", *predicate_words(predicate)) for _, predicate, _ in triples]
        nodes: dict[str, int] = {}
        for subject, _, value in triples:
            for name in (subject, value):
                if name not in nodes:
                    nodes[name] = len(words)
                    words.append(name_words(name))
        return cls(words, [(nodes[subject], nodes[value]) for subject, _, value in triples])


@dataclass
class GraphBatch:
    """Several graphs as one, with N nodes and T triples in all."""

    words: Tensor  # every node's known words, end to end
    word_offsets: Tensor  # [N]
    roles: Tensor  # [N, 3]
    triples: Tensor  # [T, 3]: the subject's, the predicate's and the object's node
    graph_of_triple: Tensor  # [T]
    slots: Tensor  # [graphs, most triples]: true where the graph has such a triple

    @classmethod
    def of(cls, graphs: Sequence[Graph], vocabulary: Mapping[str, int]) -> "GraphBatch":
        words: list[int] = []
        offsets: list[int] = []
        nodes: list[int] = []
        for graph in graphs:
            first = len(offsets)
            for predicate, (subject, value) in enumerate(graph.ends):
                nodes += (first + subject, first + predicate, first + value)
            for node_words in graph.words:
                offsets.append(len(words))
                words += [vocabulary[word] for word in node_words if word in vocabulary]
        triples = torch.tensor(nodes).view(-1, 3)
        sizes = torch.tensor([len(graph.ends) for graph in graphs])
        return cls(
            words=torch.tensor(words, dtype=torch.long),
            word_offsets=torch.tensor(offsets),
            roles=torch.zeros(len(offsets), 3).scatter_(0, triples, 1.0),
            triples=triples,
            graph_of_triple=torch.repeat_interleave(sizes),
            slots=torch.arange(int(sizes.max())) < sizes[:, None],
        )

    def marks(self, visited: Tensor, last: Tensor) -> Tensor:
        """[N, MARKS] from two masks shaped as `slots`. A triple marks all three of its nodes."""
        progress = torch.zeros(len(self.roles), 2)
        for column, mask in enumerate((visited, last)):
            progress[self.triples[mask[self.slots]], column] = 1.0
        return torch.cat([self.roles, progress], dim=1)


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
