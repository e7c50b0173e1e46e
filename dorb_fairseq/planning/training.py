"""What `dorb plan` does: trains a planner on WebNLG's texts, measures it and saves it."""

import copy
import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from dorb_fairseq.corpora.webnlg import read_webnlg
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.planning.mentions import Triples, mention_order, stated_order
from dorb_fairseq.planning.model import Graph, GraphBatch, PlanNetwork, check_triples
from dorb_fairseq.planning.planner import Planner

logger = logging.getLogger(__name__)

BATCH_SIZE = 128
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.05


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


class Epoch(NamedTuple):
    number: int
    loss: float  # in nats, for each triple picked
    accuracy: float  # on the validation inputs with two or more triples


class _Choice(NamedTuple):
    """A point that one or more texts of an input reach, and how many take each triple next."""

    graph: Graph
    visited: list[bool]
    last: list[bool]
    counts: list[int]


def train_planner(
    train: Sequence[Example],
    valid: Sequence[Case],
    epochs: int,
    seed: int,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> tuple[Planner, Epoch]:
    """The planner as it was after the epoch that did best on `valid`, and that epoch."""
    if not any(len(case.triples) > 1 for case in valid):
        raise DorbError("no validation input has both a text and two or more triples")
    choices = [choice for example in train for choice in _choices(example)]
    if not choices:
        raise DorbError("no training input has two or more triples and a text that mentions them")
    words = sorted({word for choice in choices for node in choice.graph.words for word in node})

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        planner = Planner(words, PlanNetwork(len(words)))
        optimizer = torch.optim.AdamW(
            planner.network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
        )
        updates = epochs * math.ceil(len(choices) / BATCH_SIZE)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, updates)
        best = planner, Epoch(0, math.inf, -math.inf)
        for number in range(1, epochs + 1):
            loss = _run_epoch(planner, choices, decay)
            accuracy = order_accuracy(valid, planner.order([case.triples for case in valid]))
            assert accuracy is not None
            epoch = Epoch(number, loss, accuracy.planned)
            on_epoch(epoch)
            if epoch.accuracy >= best[1].accuracy:
                best = copy.deepcopy(planner), epoch
    return best


def _choices(example: Example) -> list[_Choice]:
    triples = example.extras["triples"]
    if len(triples) < 2:
        return []
    picks: dict[tuple[frozenset[int], int], Counter[int]] = defaultdict(Counter)
    for text in example.references:
        order = stated_order(triples, text)
        for step, pick in enumerate(order[: len(triples) - 1]):  # the last triple is no choice
            picks[frozenset(order[:step]), order[step - 1] if step else -1][pick] += 1
    graph, slots = Graph.of(triples), range(len(triples))
    return [
        _Choice(
            graph,
            [i in visited for i in slots],
            [i == last for i in slots],
            [counts[i] for i in slots],
        )
        for (visited, last), counts in picks.items()
    ]


def _run_epoch(
    planner: Planner, choices: Sequence[_Choice], decay: torch.optim.lr_scheduler.LRScheduler
) -> float:
    total_loss = total_picks = 0.0
    for indices in torch.randperm(len(choices)).split(BATCH_SIZE):
        graphs, *columns = zip(*(choices[i] for i in indices.tolist()), strict=True)
        batch = GraphBatch.of(graphs, planner.vocabulary)
        visited, last, counts = (_table(column, batch.slots) for column in columns)
        log_probs = planner.network(batch, visited, last).log_softmax(1)
        loss = -(log_probs.masked_fill(counts == 0, 0.0) * counts).sum()
        decay.optimizer.zero_grad()
        (loss / counts.sum()).backward()
        decay.optimizer.step()
        decay.step()
        total_loss += loss.item()
        total_picks += counts.sum().item()
    return total_loss / total_picks


def _table(rows: Sequence[Sequence[int]], slots: Tensor) -> Tensor:
    values = torch.tensor([value for row in rows for value in row])
    return values.new_zeros(slots.shape).masked_scatter(slots, values)


def run_job(
    paths: Mapping[str, Sequence[Path]],
    lang: str,
    out: Path,
    epochs: int,
    seed: int,
    on_epoch: Callable[[Epoch], None],
) -> tuple[Epoch, dict[str, Accuracy]]:
    """`paths` holds `train`, `valid` and perhaps `test`. Returns the kept epoch and named rows."""
    _check_destination(out)
    splits = {split: _read_split(split, files, lang) for split, files in paths.items()}
    train = splits.pop("train")
    groups = {split: cases_of(examples) for split, examples in splits.items()}
    if groups.get("test") == []:
        logger.warning("the test data has no texts, so its order accuracy is not measured")
    seen = {example.extras["category"] for example in train}
    if any(case.category not in seen for case in groups.get("test", ())):
        groups["test seen"] = [case for case in groups["test"] if case.category in seen]
        groups["test unseen"] = [case for case in groups["test"] if case.category not in seen]

    planner, kept = train_planner(train, groups["valid"], epochs, seed, on_epoch)
    planner.save(out)

    planned = {name: planner.order([c.triples for c in cases]) for name, cases in groups.items()}
    rows = {
        f"{name}, {sizes}": order_accuracy(cases, planned[name], least_triples)
        for sizes, least_triples in (("2+ triples", 2), ("all inputs", 1))
        for name, cases in groups.items()
    }
    return kept, {name: row for name, row in rows.items() if row}


def _read_split(split: str, paths: Sequence[Path], lang: str) -> list[Example]:
    examples = [item for item in read_webnlg(paths, lang) if isinstance(item, Example)]
    if not examples:
        raise DorbError(f"there is no WebNLG <entry> in {', '.join(map(str, paths))}")
    check_triples((example.extras["triples"] for example in examples), f"{split} input")
    return examples


def _check_destination(out: Path) -> None:
    if out.exists():
        try:
            Planner.load(out)
        except DorbError as error:
            raise DorbError(
                f"{out} exists and does not load as a planner: remove it or choose another --out"
            ) from error
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DorbError(f"cannot write {out}: {folder} is not a writable folder")
