"""Lines up the rows of tables by their sources and ids, where both sides have them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from dorb_fairseq.corpora.captions import as_id
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.table_texts import Side, first_text
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.text.likeness import fold

_FRAME_INDEX = ("column 1", "Unnamed: 0", "__index_level_0__")  # as a data frame saves its own


def pooled(rows: Sequence[Example], side: Side) -> list[Example]:
    """The inputs, if rows that repeat a source are one input, or without sources an id."""
    sources = [" ".join(row.source.split()) for row in rows]
    keys = sources if all(sources) else _ids(rows, side.id_names) or range(len(rows))
    groups: dict[Hashable, list[Example]] = {}
    for key, row in zip(keys, rows, strict=True):
        groups.setdefault((key, row.lang), []).append(row)
    return list(map(_as_one, groups.values()))


def in_order_of(
    inputs: Sequence[Example], rows: Sequence[Example], side: Side, path: Path
) -> list[Example]:
    """The row for each input, out of equally many."""
    their_ids, ids = (_ids(table, side.id_names) for table in (inputs, rows))
    their_sources, sources = ([fold(row.source) for row in table] for table in (inputs, rows))
    # Sources that are written another way, as with a prefix, are checked like those of a log.
    is_alike = side.has_exact_sources or Counter(sources) == Counter(their_sources)
    if is_alike and {*sources} & {*their_sources} - {""}:
        _require_same(their_sources, sources, "source", path)
        # Ids tell equal sources apart, unless each table numbers its own rows.
        theirs = list(zip(their_sources, their_ids, strict=False))
        own = list(zip(sources, ids, strict=False))
        has_both = own and Counter(theirs) == Counter(own)
        rows = _sort(rows, own, theirs) if has_both else _sort(rows, sources, their_sources)
    elif ids and their_ids:
        _require_same(their_ids, ids, "id", path)
        rows = _sort(rows, ids, their_ids)
    elif side.id_names:
        _require_numbers_in_order(inputs, rows, side, path)
    if side.id_names:
        _require_columns_in_order(inputs, rows, side, path)
    return list(rows)


def _require_same(theirs: Sequence[str], own: Sequence[str], kind: str, path: Path) -> None:
    for key in Counter(own) - Counter(theirs):
        raise DorbError(
            f"{path} is not of the same inputs as the references: it has more rows with the {kind} "
            f"{key[:80]!r}. If it only writes them another way, pass --{kind}-column ''"
        )


def _sort(
    rows: Sequence[Example], keys: Sequence[Hashable], wanted: Sequence[Hashable]
) -> list[Example]:
    """Rows with one key keep their order."""
    found: dict[Hashable, list[Example]] = {}
    for key, row in zip(reversed(keys), reversed(rows), strict=True):
        found.setdefault(key, []).append(row)
    return [found[key].pop() for key in wanted]


def _require_numbers_in_order(
    inputs: Sequence[Example], rows: Sequence[Example], side: Side, path: Path
) -> None:
    """Shuffled row numbers on one side leave it open which order the other side has."""
    theirs, own = (_ids(table, [*side.id_names, *_FRAME_INDEX]) for table in (inputs, rows))
    numbers = [int(text) for text in own if text.isdecimal()]
    are_row_numbers = numbers and {*numbers} == {*range(min(numbers), min(numbers) + len(rows))}
    if are_row_numbers and numbers != sorted(numbers) and own != theirs:
        raise DorbError(
            f"the rows of {path} are not in the order of their numbers, and the references have "
            "no ids to match them by: sort them, or pass --id-column '' to take them as they are"
        )


def _require_columns_in_order(
    inputs: Sequence[Example], rows: Sequence[Example], side: Side, path: Path
) -> None:
    """A column of any name shows that rows are mismatched, if both sides hold the same values."""
    in_both = {*inputs[0].extras} & {*rows[0].extras}
    for name in sorted(in_both - {ALL_ROWS, *side.id_names, *_FRAME_INDEX}):
        theirs, own = ([first_text(row.extras, [name]) for row in x] for x in (inputs, rows))
        if own != theirs and sorted(own) == sorted(theirs):
            raise DorbError(
                f"{path} and the references have the column {name!r} in different orders: match "
                f"rows with --id-column {name!r}, or pass --id-column '' to take them as they are"
            )


def _ids(rows: Sequence[Example], names: Sequence[str]) -> list[str]:
    """None unless every row has one."""
    ids = [as_id(first_text(row.extras, names)) for row in rows]
    return ids if all(ids) else []


def _as_one(rows: Sequence[Example]) -> Example:
    cells = [cells for row in rows for cells in row.extras[ALL_ROWS]]
    references = [text for row in rows for text in row.references]
    return replace(rows[0], references=references, extras={**rows[0].extras, ALL_ROWS: cells})
