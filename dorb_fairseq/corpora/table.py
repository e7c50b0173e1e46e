"""A user's own table: one input for each source, split by a seed where no files give a split."""

import hashlib
import json
import logging
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow

from dorb_fairseq.corpora.table_columns import Columns
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS, TURNS, Example
from dorb_fairseq.files import writing
from dorb_fairseq.limits import MAX_REFERENCES, example_excess
from dorb_fairseq.text.normalise import fold

logger = logging.getLogger(__name__)

_SPLITS = ("train", "valid", "test")
_SHARE, _MOST_HELD_OUT = 0.1, 2_000  # by default; validation decodes every input, many times
_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


class Table(NamedTuple):
    splits: dict[str, Iterator[Example]]
    has_references: bool


class _Entry(NamedTuple):
    """What memory holds of a row, which itself waits in a temporary file."""

    split: int
    source: int  # equal for the rows of one input
    family: int  # equal for inputs so alike that they must share a split
    rank: int  # a hash of the seed and the source; the lowest are held out first
    offset: int
    references: int
    is_usable: int


@contextmanager
def open_table(
    paths: Mapping[str, Sequence[Path]],
    columns: Columns,
    shares: Mapping[str, float | None],
    seed: int = 1,
) -> Iterator[Table]:
    """`shares` names the splits to take out of `train`, with their shares (None: the default)."""
    if sum(share or _SHARE for share in shares.values()) >= 1:
        raise DorbError(
            f"--valid-share and --test-share ({_SHARE} unless given) leave nothing to train on"
        )
    with TemporaryFile() as store:
        entries = array("q")
        with writing(Path(gettempdir())):
            for split, files in paths.items():
                for place, row in chain.from_iterable(map(columns.read, files)):
                    entries.extend(_store(row, place, store, _SPLITS.index(split), seed))
            store.flush()
        has_references = columns.check_targets(paths["train"], paths.get("valid", ()))
        inputs = _group(entries)
        del entries
        places = _split(inputs, shares, has_references)
        splits = {
            split: _examples(store, inputs["offset_list"].filter(places == n), split, columns)
            for n, split in enumerate(_SPLITS)
            if split in paths or split in shares
        }
        yield Table(splits, has_references)


def _store(row: Example, place: str, store: IO[bytes], split: int, seed: int) -> _Entry:
    offset, tidy = store.tell(), " ".join(row.source.split())
    try:
        store.write(_ENCODER.encode(row) + b"\n")
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise DorbError(f"{place} holds {half!a}, which is half a character") from error
    except RecursionError as error:
        raise DorbError(f"{place} has too deep a nesting") from error
    # Spacing matters in a source of several lines. Rows without a source are never grouped.
    text = row.source.strip() if "\n" in row.source.strip() else tidy
    source = hash((text or offset, row.lang))
    rank = int.from_bytes(hashlib.sha256(f"{seed} {tidy}".encode()).digest()[:8], "big") >> 1
    is_usable = bool(tidy) and not example_excess(row)
    return _Entry(split, source, hash(fold(tidy)), rank, offset, len(row.references), is_usable)


def _group(entries: "array[int]") -> pyarrow.Table:
    """A row for each input, in the order of the files."""
    fields = np.frombuffer(entries, np.int64).reshape(-1, len(_Entry._fields)).T
    rows = pyarrow.table(dict(zip(_Entry._fields, fields, strict=True)))
    gathered = [("offset", "list"), ("offset", "min"), ("references", "sum"), ("is_usable", "min")]
    inputs = rows.group_by(["split", "source", "family", "rank"], use_threads=False)
    return inputs.aggregate(gathered).sort_by("offset_min")


def _split(inputs: pyarrow.Table, shares: Mapping[str, float | None], needs: bool) -> np.ndarray:
    """Each input's split. Unusable inputs are never held out, and count as dropped from train."""
    places, families, ranks, references, is_usable = (
        inputs[name].to_numpy()
        for name in ("split", "family", "rank", "references_sum", "is_usable_min")
    )
    is_whole = (places == 0) & (is_usable > 0) & (needs <= references)
    is_whole &= references <= MAX_REFERENCES
    is_given = np.isin(families, families[places > 0])  # like a given held-out input: taken last
    ordered = families[is_whole][np.lexsort((ranks[is_whole], is_given[is_whole]))]
    queue = ordered[np.sort(np.unique(ordered, return_index=True)[1])]
    for split, size in _sizes(len(queue), shares, needs).items():
        places = np.where(is_whole & np.isin(families, queue[:size]), _SPLITS.index(split), places)
        queue = queue[size:]
    return places


def _sizes(total: int, shares: Mapping[str, float | None], has_references: bool) -> dict[str, int]:
    if shares and total <= len(shares):
        raise DorbError(
            f"--train is too small to split: it needs {len(shares) + 1} different sources"
            f"{' with a reference' if has_references else ''}, and has {total}"
        )
    sizes: dict[str, int] = {}
    for split in sorted(shares):  # test first, so that --valid-share does not change it
        share = shares[split]
        wanted = min(_SHARE * total, _MOST_HELD_OUT) if share is None else share * total
        # Training, and each split still to come, keeps at least one input.
        room = total - sum(sizes.values()) - (len(shares) - len(sizes))
        sizes[split] = min(max(round(wanted), 1), room)
    return sizes


def _examples(store: IO[bytes], inputs: Any, split: str, columns: Columns) -> Iterator[Example]:
    """Every example has the same columns in its extras, whether one row made it or several."""
    others, differing = columns.others, set[str]()
    for offsets in inputs:
        rows = []
        for offset in sorted(offsets.as_py()):
            store.seek(offset)
            rows.append(Example(**json.loads(store.readline())))
        cells = [{**dict.fromkeys(others), **row.extras} for row in rows]
        turns, *_ = [own.pop(TURNS, None) for own in cells]
        if len(rows) > 1:  # compared as JSON, in which 1 is not true
            differing.update(n for n in others if len({json.dumps(c[n]) for c in cells}) > 1)
        extras = {name: cells[0][name] for name in others} | ({ALL_ROWS: cells} if others else {})
        extras |= {TURNS: turns} if turns else {}
        yield Example(rows[0].source, [text for row in rows for text in row.references], extras)
    if differing:
        logger.warning(
            "%s: rows with one source differ in %s: a reward finds the first row's value in "
            "extras, and every row in extras[%r]",
            *(split, ", ".join(map(repr, sorted(differing))), ALL_ROWS),
        )
