import random

import pytest
import torch

from dorb_fairseq.example import Example
from dorb_fairseq.planning.training import Accuracy, cases_of, order_accuracy, train_planner

RANKED = ["birthPlace", "school", "employer", "deathPlace"]


def example(triples, *orders):
    texts = [" ".join(f"{triples[i][0]} has {triples[i][2]}." for i in order) for order in orders]
    return Example("", texts, {"triples": triples})


def generated(count, seed, detail="partOf"):
    """Facts go by rank, and a detail about one object follows that object's triple at once."""
    rng = random.Random(seed)
    examples = []
    for _ in range(count):
        person, extra, *values = map(str, rng.sample(range(1000 * seed, 1000 * seed + 30), 5))
        ranks = sorted(rng.sample(range(len(RANKED)), 3))
        stated = [(person, RANKED[rank], value) for rank, value in zip(ranks, values, strict=True)]
        parent = rng.randrange(3)
        stated.insert(parent + 1, (values[parent], detail or f"kind{rng.randrange(99)}", extra))
        triples = rng.sample(stated, len(stated))
        examples.append(example(triples, [triples.index(triple) for triple in stated]))
    return examples


def accuracy(planner, cases):
    return order_accuracy(cases, planner.order([case.triples for case in cases]))


def test_it_learns_a_rule_and_applies_it_to_new_entities_and_predicates():
    planner, _ = train_planner(generated(300, 1, None), cases_of(generated(20, 2)), 6, seed=1)
    result = accuracy(planner, cases_of(generated(100, 3, "neverSeen")))
    assert result.planned >= 0.95
    assert result.given < 0.15


def test_the_best_epoch_is_kept_and_not_the_last():
    # These references break the rule, so learning it makes validation worse.
    contrary = [
        example(case.triples[:2], (0, 1))
        for case in cases_of(generated(60, 2))
        if (order := min(case.orders)).index(0) > order.index(1)
    ]
    epochs = []
    planner, kept = train_planner(generated(40, 1), cases_of(contrary), 8, 1, epochs.append)
    assert kept.accuracy == max(epoch.accuracy for epoch in epochs) > epochs[-1].accuracy
    assert accuracy(planner, cases_of(contrary)).planned == kept.accuracy


def test_only_the_seed_decides_the_weights():
    def weights(seed):
        planner, _ = train_planner(generated(10, 1), cases_of(generated(2, 2)), 1, seed)
        return planner.network.query.weight

    state = torch.get_rng_state()
    first = weights(1)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert torch.equal(weights(1), first)
    assert not torch.equal(weights(2), first)


def test_accuracy_by_hand():
    triples = [("Ada", "p", "Oslo"), ("Ada", "q", "Rovers"), ("Ada", "r", "Pilot")]
    cases = cases_of(
        [
            example(triples, (2, 0, 1), (2, 0, 1), (1, 0, 2)),
            example(triples),
            example(triples[:2], (1, 0)),
            example(triples[:2], (0, 1)),
            example(triples[:1], (0,)),
        ]
    )
    planned = [[1, 0, 2], [1, 0], [1, 0], [0]]
    chance = 2 / 6 + 1 / 2 + 1 / 2
    assert order_accuracy(cases, planned) == pytest.approx(Accuracy(3, 2 / 3, 1 / 3, chance / 3))
    assert order_accuracy(cases, planned, 1) == pytest.approx((4, 3 / 4, 2 / 4, (chance + 1) / 4))
    assert order_accuracy(cases, planned, 4) is None
