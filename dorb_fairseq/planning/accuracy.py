"""How often an order of triples is one that a reference uses."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from dorb_fairseq.example import Example
from dorb_fairseq.planning.mentions import Triples, mention_order


class Case(NamedTuple):
    """An input, and the different orders in which its references state it."""

    triples: Triples
    category: str
    orders: frozenset[tuple[int, ...]]


class Accuracy(NamedTuple):
    """Shares of `inputs`, from 0 to 1."""

    inputs: int
    planned: float
    given: float
    random: float  # the expectation for a uniformly random order


def cases_of(examples: Iterable[Example]) -> list[Case]:
    """Leaves out the inputs that have no references."""
    return [
        Case(
            triples := example.extras["triples"],
            example.extras.get("category", ""),
            frozenset(tuple(mention_order(triples, text)) for text in example.references),
        )
        for example in examples
        if example.references
    ]


def order_accuracy(
    cases: Sequence[Case], planned: Sequence[Sequence[int]], least_triples: int = 2
) -> Accuracy | None:
    """Over the inputs with at least so many triples, if there are any."""
    rows = [
        (
            tuple(order) in case.orders,
            tuple(range(len(case.triples))) in case.orders,
            len(case.orders) / math.factorial(len(case.triples)),
        )
        for case, order in zip(cases, planned, strict=True)
        if len(case.triples) >= least_triples
    ]
    return Accuracy(len(rows), *map(fmean, zip(*rows, strict=True))) if rows else None
