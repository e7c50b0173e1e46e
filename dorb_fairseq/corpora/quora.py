"""Reads Quora's question pairs, on which a model for `qpp` is trained."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import UTF8, read_sheet_lines

_COLUMNS = (("question1", "sentence1"), ("question2", "sentence2"), ("is_duplicate", "label"))
_LABELS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}
_MOST_BROKEN = 0.05  # Every release has a few broken rows, but far under this share.


class Pair(NamedTuple):
    first: str
    second: str
    label: int  # 1 for a paraphrase


def read_pairs(paths: Sequence[Path], encoding: str = UTF8) -> tuple[list[Pair], int]:
    """The distinct pairs, and the number of rows left out as broken, unlabelled or repeated."""
    distinct: dict[frozenset[str], Pair] = {}
    count = 0
    for path in paths:
        rows = list(_read_rows(path, encoding))
        if not rows:
            raise DorbError(f"{path} has no pairs")
        broken = [number for number, pair in rows if pair is None]
        if len(broken) > _MOST_BROKEN * len(rows):
            raise DorbError(
                f"{path}, line {broken[0]} is not two questions and a label of 0 or 1; "
                f"{len(broken):,} of the {len(rows):,} rows are like that"
            )
        count += len(rows)
        for pair in filter(None, (pair for _, pair in rows)):
            distinct.setdefault(frozenset(pair[:2]), pair)
    return list(distinct.values()), count - len(distinct)


def _read_rows(path: Path, encoding: str) -> Iterator[tuple[int, Pair | None]]:
    numbered = enumerate(read_sheet_lines(path, encoding), 1)
    lines = ((n, line) for n, line in numbered if line.strip(' \t,;"'))
    number, line = next(lines, (1, ""))
    separator = max("\t,;", key=line.count)
    header = [name.strip(' "').lower().replace(" ", "_") for name in line.split(separator)]
    columns = []
    for names in _COLUMNS:
        if not (present := [name for name in names if name in header]):
            raise DorbError(f"{path}, line {number} must be a header with {' or '.join(names)}")
        columns.append(header.index(present[0]))
    for number, line in lines:
        fields = _split(line, separator, len(header))
        first, second, label = (" ".join(fields[column].split()) for column in columns)
        is_whole = first and second and label.lower() in _LABELS
        yield number, Pair(first, second, _LABELS[label.lower()]) if is_whole else None


def _split(line: str, separator: str, count: int) -> list[str]:
    """Quora quotes fields. GLUE has the same header and does not, so a quote there may stay open.

    Hence line by line, where such a quote cannot swallow the rows after it.
    """
    with suppress(csv.Error):
        if len(fields := next(csv.reader([line], delimiter=separator, strict=True))) == count:
            return fields
    fields = line.split(separator)
    return fields if len(fields) == count else [""] * count
