"""A trained planner: it orders triples, and is stored as one file."""

import copy
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.webnlg import linearise
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import open_bytes, write_whole
from dorb_fairseq.planning.mentions import Triples, mention_order
from dorb_fairseq.planning.model import Graph, GraphBatch, PlanNetwork, check_triples

FORMAT = "dorb-planner"
FORMAT_VERSION = 1

_BATCH_SIZE = 256
_TIE = 1e-9

_BATCH_INPUTS = 256


class Planner:
    def __init__(self, words: Sequence[str], network: PlanNetwork) -> None:
        self.vocabulary = {word: index for index, word in enumerate(words)}
        self.network = network

    def order(self, triple_sets: Sequence[Triples]) -> list[list[int]]:
        """For each input, its triples' indices in the order in which to state them.

        Triples that the network cannot tell apart keep their given order.
        """
        check_triples(triple_sets)
        # In float64, rounding that depends on the batch stays far below `_TIE`.
        network = copy.deepcopy(self.network).double().eval()
        orders = [list(range(len(triples))) for triples in triple_sets]
        pending = [i for i, order in enumerate(orders) if len(order) > 1]
        pending.sort(key=lambda i: len(orders[i]))
        for start in range(0, len(pending), _BATCH_SIZE):
            chosen = pending[start : start + _BATCH_SIZE]
            batch = GraphBatch.of([Graph.of(triple_sets[i]) for i in chosen], self.vocabulary)
            for i, picks in zip(chosen, _pick_greedily(network, batch), strict=True):
                orders[i] = picks[: len(orders[i])]
        return orders

    def save(self, path: str | Path) -> None:
        stored = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "words": list(self.vocabulary),
            "weights": dict(self.network.state_dict()),
        }
        content = io.BytesIO()
        torch.save(stored, content)
        write_whole(Path(path), content.getvalue())

    @classmethod
    def load(cls, path: str | Path) -> "Planner":
        stored = _read(Path(path))
        try:
            with torch.random.fork_rng(devices=[]):  # a new network draws its weights
                network = PlanNetwork(len(stored["words"]))
            network.load_state_dict(stored["weights"])
            planner = cls(stored["words"], network)
        except (KeyError, RuntimeError, TypeError) as error:
            raise DorbError(f"{path} is a damaged planner: train it again") from error
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise DorbError(f"{path} is a damaged planner: some of its weights are not finite")
        return planner


def _read(path: Path) -> dict:
    wrong_file = DorbError(f"{path} is not a planner: `dorb plan` writes one")
    with open_bytes(path) as file:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # torch lets out whatever its unpickler meets
            raise wrong_file from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise wrong_file
    if stored.get("format_version") != FORMAT_VERSION:
        raise DorbError(
            f"{path} is a planner of format version {stored.get('format_version')}, and this "
            f"dorb_fairseq reads version {FORMAT_VERSION}: upgrade it, or run `dorb plan` again"
        )
    return stored


@torch.no_grad()
def _pick_greedily(network: PlanNetwork, batch: GraphBatch) -> list[list[int]]:
    """Each graph's picks, followed by padding once its triples run out."""
    visited = last = torch.zeros_like(batch.slots)
    picks = []
    for _ in range(batch.slots.size(1)):
        scores = network(batch, visited, last)
        best = scores >= scores.amax(1, keepdim=True) - _TIE
        picks.append(best.byte().argmax(1))  # the first of equals
        last = torch.zeros_like(visited).scatter_(1, picks[-1][:, None], True)
        visited = visited | last
    return torch.stack(picks, dim=1).tolist()


def source_as_stated(example: Example, reference: str) -> str:
    """In the order of one reference, which only training may know."""
    return _source(example, mention_order(example.extras["triples"], reference))


def in_planned_order(
    examples: Iterable[Example | Dropped], planner: Planner
) -> Iterator[Example | Dropped]:
    remaining = iter(examples)
    while batch := list(islice(remaining, _BATCH_INPUTS)):
        orders = iter(planner.order([e.extras["triples"] for e in batch if isinstance(e, Example)]))
        for e in batch:
            yield replace(e, source=_source(e, next(orders))) if isinstance(e, Example) else e


def _source(example: Example, order: Sequence[int]) -> str:
    return linearise(example.extras["triples"][index] for index in order)
