"""A user's own table: one input for each source, split by a seed where no files give a split."""

import json
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.corpora.table_columns import Columns
from dorb_fairseq.corpora.table_store import RowStore
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS, Example

logger = logging.getLogger(__name__)

_SHARE, _MOST_HELD_OUT = 0.1, 2_000  # by default; validation decodes every input, many times


class Table(NamedTuple):
    splits: dict[str, Iterator[Example]]
    has_references: bool


@contextmanager
def open_table(
    paths: Mapping[str, Sequence[Path]],
    source_column: str = "source",
    target_columns: Sequence[str] | None = None,
    shares: Mapping[str, float | None] | None = None,
    seed: int = 1,
) -> Iterator[Table]:
    """`shares` names the splits to take out of `train`, each with its share or None for ours."""
    columns, shares = Columns(source_column, target_columns), shares or {}
    if sum(share or _SHARE for share in shares.values()) >= 1:
        raise DorbError(
            f"--valid-share and --test-share ({_SHARE} unless given) leave nothing to train on"
        )
    try:
        # SQLite keeps a database without a name in a temporary file, which even a kill removes.
        with closing(sqlite3.connect("")) as database:
            store = RowStore(database, seed)
            for split, files in paths.items():
                for path in files:
                    store.add(split, columns.read(path))
            has_references = _check_targets(paths, columns.without_target)
            sizes = _sizes(store.group(has_references), shares, has_references)
            for split in sorted(sizes):  # test first, so that --valid-share does not change it
                store.move(sizes[split], split)
            splits = [name for name in ("train", "valid", "test") if name in {*paths, *sizes}]
            _warn_of_overlap(store, splits)
            yield Table({s: _examples(store, s, columns.others) for s in splits}, has_references)
    except sqlite3.OperationalError as error:
        raise DorbError(f"cannot sort the table ({error}): set TMPDIR to a roomy folder") from error


def _check_targets(paths: Mapping[str, Sequence[Path]], lacking: Mapping[Path, str]) -> bool:
    """Whether training has references. If so, only test files may lack their column."""
    having = [path for path in paths["train"] if path not in lacking]
    for path, listed in lacking.items():
        if having and path in (*paths["train"], *paths.get("valid", ())):
            raise DorbError(f"{having[0]} has a column 'target', but {path} has only {listed}")
    for path, listed in lacking.items():
        logger.warning(
            "%s gives no references: its columns are %s; if one holds them, name it with "
            "--target-column",
            *(path, listed),
        )
    return bool(having)


def _sizes(total: int, shares: Mapping[str, float | None], has_references: bool) -> dict[str, int]:
    if shares and total <= len(shares):
        raise DorbError(
            f"--train is too small to split: it needs {len(shares) + 1} different sources"
            f"{' with a reference' if has_references else ''}, and has {total}"
        )
    sizes: dict[str, int] = {}
    for split in sorted(shares):
        share = shares[split]
        wanted = min(_SHARE * total, _MOST_HELD_OUT) if share is None else share * total
        # Training, and each split still to come, keeps at least one input.
        room = total - sum(sizes.values()) - (len(shares) - len(sizes))
        sizes[split] = min(max(round(wanted), 1), room)
    return sizes


def _warn_of_overlap(store: RowStore, splits: Sequence[str]) -> None:
    for pair in combinations(splits, 2):
        if shared := store.shared(*pair):
            logger.warning(
                "%s and %s share %d of their sources, which flatters scores", *pair, shared
            )


def _examples(store: RowStore, split: str, others: Sequence[str]) -> Iterator[Example]:
    """Every example has the same keys in its extras, whether one row made it or several."""
    differing: set[str] = set()
    for rows in store.inputs(split):
        cells = [{**dict.fromkeys(others), **row.extras} for row in rows]
        if len(rows) > 1:  # compared as JSON, in which NaN equals itself and 1 is not true
            differing.update(n for n in others if len({json.dumps(c[n]) for c in cells}) > 1)
        extras = {name: cells[0][name] for name in others} | ({ALL_ROWS: cells} if others else {})
        yield Example(rows[0].source, [text for row in rows for text in row.references], extras)
    if differing:
        logger.warning(
            "%s: rows with one source differ in %s: a reward finds the first row's value in "
            "extras, and every row in extras[%r]",
            *(split, ", ".join(map(repr, sorted(differing))), ALL_ROWS),
        )
