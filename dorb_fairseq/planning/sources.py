"""A generator's sources, with their triples in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.triples import linearise
from dorb_fairseq.example import Example
from dorb_fairseq.planning.mentions import mention_order
from dorb_fairseq.planning.planner import Planner

_BATCH_INPUTS = 256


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
