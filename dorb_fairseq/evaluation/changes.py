"""What changed between two models' outputs: for each input, and by the columns of a table."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dorb_fairseq.evaluation.metrics import Measurement
from dorb_fairseq.example import ALL_ROWS, TURNS, Example
from dorb_fairseq.outcome import Change, Group

_MOST_GROUPS = 12
_QUARTILES = (0.25, 0.5, 0.75)
_OTHERS, _BLANK = "(others)", "(blank)"


def list_changes(
    examples: Sequence[Example],
    before: Sequence[str],
    after: Sequence[str],
    measured: Mapping[str, Measurement],
) -> Iterator[Change]:
    """Each measurement's first two runs are of `before` and `after`."""
    alone = {
        name: [x.reward.reported_alone(run) for run in x.statistics[:2]]
        for name, x in measured.items()
    }
    for row, example in enumerate(examples):
        pairs = {name: (float(old[row]), float(new[row])) for name, (old, new) in alone.items()}
        scores = {name: pair for name, pair in pairs.items() if not any(map(math.isnan, pair))}
        columns = _columns(example)
        yield Change(
            example.source, [*example.references], before[row], after[row], scores, columns
        )


def group_scores(
    examples: Sequence[Example], measured: Mapping[str, Measurement]
) -> dict[str, list[Group]]:
    """For each column that divides the inputs into groups."""
    cells = list(map(_columns, examples))
    found = {}
    for column in dict.fromkeys(name for row in cells for name in row):
        if len(groups := _divide([row.get(column) for row in cells])) > 1:
            found[column] = [_score(value, rows, measured) for value, rows in groups.items()]
    return found


def _columns(example: Example) -> dict[str, Any]:
    return {name: cell for name, cell in example.extras.items() if name not in (ALL_ROWS, TURNS)}


def _divide(cells: Sequence[Any]) -> dict[str, list[int]]:
    """By value. Many numbers go by quartiles, and of many texts only the commonest stand alone."""
    if any(isinstance(cell, list | dict) for cell in cells):
        return {}
    groups: dict[str, list[int]] = defaultdict(list)
    for row, cell in enumerate(cells):
        groups[("" if cell is None else str(cell).strip()) or _BLANK].append(row)
    blank = {_BLANK: groups.pop(_BLANK)} if _BLANK in groups else {}
    try:
        numbers = {text: float(text) for text in groups}
    except ValueError:
        numbers = {}
    if len(groups) <= _MOST_GROUPS:
        return {
            text: groups[text] for text in sorted(groups, key=lambda x: numbers.get(x, x))
        } | blank
    if numbers and all(map(math.isfinite, numbers.values())):
        return _by_quartile(groups, numbers) | blank
    common = sorted(groups, key=lambda text: -len(groups[text]))
    kept = {text: groups[text] for text in common[: _MOST_GROUPS - 1] if len(groups[text]) > 2}
    others = [row for text in common if text not in kept for row in groups[text]]
    return kept | {_OTHERS: others} | blank if kept else {}


def _by_quartile(
    groups: Mapping[str, list[int]], numbers: Mapping[str, float]
) -> dict[str, list[int]]:
    edges = np.quantile([numbers[text] for text, rows in groups.items() for _ in rows], _QUARTILES)
    parts = defaultdict(list)
    for text in sorted(numbers, key=numbers.__getitem__):
        parts[edges.searchsorted(numbers[text])].append(text)
    return {
        " to ".join(dict.fromkeys([texts[0], texts[-1]])): [x for t in texts for x in groups[t]]
        for texts in parts.values()
    }


def _score(value: str, rows: list[int], measured: Mapping[str, Measurement]) -> Group:
    scores = {}
    for name, measurement in measured.items():
        reward, own = measurement.reward, measurement.statistics[:2, rows]
        if all(reward.applies(run).any() for run in own):
            before, after = reward.reported_scores(own.sum(axis=1)).tolist()
            scores[name] = before, after
    return Group(value, len(rows), scores)
