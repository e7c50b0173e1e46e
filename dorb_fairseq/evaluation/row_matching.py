"""Lines up the rows of tables by their sources and ids, where both sides have them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from dorb_fairseq.corpora.captions import as_id
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import Outputs
from dorb_fairseq.evaluation.input_checks import check_inputs
from dorb_fairseq.evaluation.text_files import Side, first_text
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.text.normalise import fold, tidy_spaces

_FRAME_INDEX = ("column 1", "Unnamed: 0", "__index_level_0__")  # as a data frame saves its own


def pooled(rows: Sequence[Example], side: Side) -> list[Example]:
    """The inputs, if rows that repeat a source are one input, or without sources an id."""
    sources = [tidy_spaces(row.source) for row in rows]
    keys = sources if all(sources) else _ids(rows, side.id_names) or range(len(rows))
    groups: dict[Hashable, list[Example]] = {}
    for key, row in zip(keys, rows, strict=True):
        groups.setdefault((key, row.lang), []).append(row)
    return list(map(_as_one, groups.values()))


def in_order_of(
    inputs: Sequence[Example], rows: Sequence[Example], side: Side, path: Path
) -> list[Example]:
    """The row for each input, out of equally many."""
    sources = [[fold(row.source) for row in table] for table in (inputs, rows)]
    ids = [_ids(table, side.id_names) for table in (inputs, rows)]
    keys = [(x, own) for x, own in (sources, ids) if any(own) and sorted(x) == sorted(own)]
    if keys:
        wanted, own = max(keys, key=lambda pair: len({*pair[0]}))  # which tells more rows apart
        found: dict[str, list[Example]] = {}
        for key, row in zip(reversed(own), reversed(rows), strict=True):
            found.setdefault(key, []).append(row)
        rows = [found[key].pop() for key in wanted]
    elif all(ids):
        surplus = next(iter(Counter(ids[1]) - Counter(ids[0])))
        raise DorbError(
            f"{path} is not of the same inputs as the references: it has more rows with the id "
            f"{surplus[:80]!r}. If it only numbers them another way, pass --id-column ''"
        )
    elif side.id_names:
        _require_numbers_in_order(inputs, rows, side, path)
    if side.id_names and len({*sources[0]} & {*sources[1]}) < len(rows):
        _require_columns_in_order(inputs, rows, side.id_names if all(ids) else (), path)
    # Sources may be written another way, as with a prefix.
    check_inputs(
        Outputs({}, {i: row.source for i, row in enumerate(rows) if row.source}), inputs, path
    )
    return list(rows)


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
    inputs: Sequence[Example], rows: Sequence[Example], ignored: Sequence[str], path: Path
) -> None:
    """Columns of any names show that rows are mismatched, if they hold the same values."""

    def column(table: Sequence[Example], name: str) -> list[str]:
        return [fold(first_text(row.extras, [name])) for row in table]

    known = [column(inputs, name) for name in inputs[0].extras if name != ALL_ROWS]
    known.append([fold(example.source) for example in inputs])
    unordered = list(map(sorted, known))
    for name in sorted({*rows[0].extras} - {ALL_ROWS, *ignored, *_FRAME_INDEX}):
        own = column(rows, name)
        if len({*own}) > 2 and own not in known and sorted(own) in unordered:
            raise DorbError(
                f"{path} has the values of {name!r} in another order than the references: call "
                "it source or id on both sides, or pass --id-column '' to keep the order"
            )


def _ids(rows: Sequence[Example], names: Sequence[str]) -> list[str]:
    """None unless every row has one."""
    ids = [as_id(first_text(row.extras, names)) for row in rows]
    return ids if all(ids) else []


def _as_one(rows: Sequence[Example]) -> Example:
    cells = [cells for row in rows for cells in row.extras[ALL_ROWS]]
    references = [text for row in rows for text in row.references]
    return replace(rows[0], references=references, extras={**rows[0].extras, ALL_ROWS: cells})
