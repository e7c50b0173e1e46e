"""Lines up the rows of tables by their sources and ids, where both sides have them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from dorb_fairseq.corpora.captions import as_id
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.table_texts import FRAME_INDEX, Side, first_text
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.text.likeness import fold


def pooled(rows: Sequence[Example], side: Side) -> list[list[Example]]:
    """The inputs if rows that repeat a source are one input, and if those that repeat an id are."""
    readings = []
    for keys in ([" ".join(row.source.split()) for row in rows], _ids(rows, side.id_names)):
        groups: dict[tuple[str, str | None], list[Example]] = {}
        for key, row in zip(keys, rows, strict=False):
            groups.setdefault((key, row.lang), []).append(row)
        if 0 < len(groups) < len(rows) and all(keys):
            readings.append([_as_one(group) for group in groups.values()])
    return readings


def in_order_of(
    inputs: Sequence[Example], rows: Sequence[Example], side: Side, path: Path
) -> list[Example]:
    """The row for each input, out of equally many."""
    sources = [[fold(row.source) for row in table] for table in (inputs, rows)]
    ids = [_ids(table, side.id_names) for table in (inputs, rows)]
    has_ids = all(ids)
    # Sources that are written another way, as with a prefix, are checked like those of a log.
    has_sources = bool({*sources[0]} & {*sources[1]} - {""})
    keyings: list[Sequence[Sequence[Hashable]]] = []
    if has_sources and has_ids:
        keyings.append([list(zip(*pair, strict=True)) for pair in zip(sources, ids, strict=True)])
    if has_sources or has_ids:
        keyings.append(sources if has_sources else ids)
    for wanted, own in keyings:
        if not (surplus := Counter(own) - Counter(wanted)):
            found: dict[Hashable, list[Example]] = {}
            for key, row in zip(reversed(own), reversed(rows), strict=True):
                found.setdefault(key, []).append(row)
            return [found[key].pop() for key in wanted]
    if keyings:
        raise DorbError(
            f"{path} is not of the same inputs as the references: it has more rows with the "
            f"{'source' if has_sources else 'id'} {str(next(iter(surplus)))[:80]!r}"
        )
    _require_one_order(inputs, rows, side, path)
    return list(rows)


def _require_one_order(
    inputs: Sequence[Example], rows: Sequence[Example], side: Side, path: Path
) -> None:
    """Shuffled row numbers on one side leave it open which order the other side has."""
    names = [*side.id_names, *FRAME_INDEX] if side.id_names else []
    theirs, own = (_ids(table, names) for table in (inputs, rows))
    numbers = [int(text) for text in own if text.isdecimal()]
    are_row_numbers = numbers and {*numbers} == {*range(min(numbers), min(numbers) + len(rows))}
    if are_row_numbers and numbers != sorted(numbers) and own != theirs:
        raise DorbError(
            f"the rows of {path} are not in the order of their numbers, and the references have "
            "no ids to match them by: give both sides a column of ids or sources"
        )


def _ids(rows: Sequence[Example], names: Sequence[str]) -> list[str]:
    """None unless every row has one."""
    ids = [as_id(first_text(row.extras, names)) for row in rows]
    return ids if all(ids) else []


def _as_one(rows: Sequence[Example]) -> Example:
    cells = [cells for row in rows for cells in row.extras[ALL_ROWS]]
    references = [text for row in rows for text in row.references]
    return replace(rows[0], references=references, extras={**rows[0].extras, ALL_ROWS: cells})
