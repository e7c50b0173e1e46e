"""Times `dorb prepare table` on generated pairs in each format, and reads its peak memory.

python -m scripts.benchmarks.tables
"""

import argparse
import csv
import json
import random
from collections.abc import Iterator
from multiprocessing import Process
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

from scripts.benchmarks.processes import run_dorb

FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx")
HEADER = ("id", "source", "target")


def generate(count: int) -> Iterator[tuple[str, ...]]:
    """Rows of about 200 characters, from 20,000 invented words."""
    draw = random.Random(0)
    words = ["".join(draw.choices(ascii_lowercase, k=draw.randint(2, 9))) for _ in range(20_000)]
    for number in range(count):
        yield str(number), *(" ".join(draw.choices(words, k=15)) + ", too." for _ in range(2))


def save(path: Path, count: int) -> None:
    rows = generate(count)
    objects = (dict(zip(HEADER, row, strict=True)) for row in rows)
    if path.suffix == ".parquet":
        from pyarrow import Table, parquet

        parquet.write_table(Table.from_pylist(list(objects)), path)
    elif path.suffix == ".xlsx":
        from openpyxl import Workbook

        book = Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in [HEADER, *rows]:
            sheet.append(row)
        book.save(path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(list(objects)))
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, objects)))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, "excel" if path.suffix == ".csv" else "excel-tab").writerows(
                [HEADER, *rows]
            )


def measure(path: Path) -> str:
    _, seconds, peak, _ = run_dorb("prepare", "table", "--train", path, "--out", f"{path}.out")
    return f"{seconds:.0f} CPU seconds, {peak:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    args = parser.parse_args()
    for kind in args.formats:
        for count in args.rows:
            with TemporaryDirectory() as folder:
                path = Path(folder, f"pairs.{kind}")
                # In a process of its own, since a child's peak starts from its parent's size.
                writer = Process(target=save, args=(path, count))
                writer.start()
                writer.join()
                print(f"{kind}, {count:,} rows: {measure(path)}", flush=True)


if __name__ == "__main__":
    main()
