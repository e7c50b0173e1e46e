"""Writes small tables, and reads them as `dorb prepare table` does."""

import csv
import io
import json
from pathlib import Path

import pyarrow
from hypothesis import HealthCheck, settings

from dorb_fairseq.corpora.table import open_table
from dorb_fairseq.corpora.table_columns import Columns
from dorb_fairseq.corpora.table_rows import Layout

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def splits(paths, source_column=None, target_columns=None, shares=None, seed=1, **layout):
    columns = Columns(source_column, target_columns, Layout(**layout))
    with open_table(paths, columns, shares or {}, seed) as table:
        return {split: list(examples) for split, examples in table.splits.items()}


def read(name, content, **options):
    return splits({"train": [write(name, content)]}, **options)["train"]


def pairs(name, content, **options):
    return [(e.source, *e.references) for e in read(name, content, **options)]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def save_dataset(folder, rows):
    """As `datasets.Dataset.save_to_disk` does, with a shard for each row."""
    folder.mkdir(parents=True)
    names = [f"data-{n:05}-of-{len(rows):05}.arrow" for n in range(len(rows))]
    for name, row in zip(names, rows, strict=True):
        table = pyarrow.Table.from_pylist([row])
        with pyarrow.ipc.new_stream(folder / name, table.schema) as writer:
            writer.write(table)
    state = {"_data_files": [{"filename": name} for name in names], "_split": None}
    write(folder / "state.json", json.dumps(state))
    return folder
