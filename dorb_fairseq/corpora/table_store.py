"""Gathers the rows of each source in a temporary database, so a table need not fit in memory."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example


class RowStore:
    """Add all rows, `group` them into inputs, `move` some inputs, and read the splits."""

    def __init__(self, database: sqlite3.Connection, seed: int) -> None:
        self._run, self._seed = database.execute, seed
        self._run("CREATE TABLE rows (given, key, has_reference, body)")

    def add(self, split: str, rows: Iterable[tuple[str, Example]]) -> None:
        for place, row in rows:
            try:
                body = json.dumps(vars(row), ensure_ascii=False, default=float).encode()
            except UnicodeEncodeError as error:
                half = error.object[error.start]
                raise DorbError(f"{place} holds {half!a}, which is half a character") from error
            except RecursionError as error:
                raise DorbError(f"{place} has too deep a nesting") from error
            values = (split, self._key(row.source), bool(row.references), body)
            self._run("INSERT INTO rows VALUES (?, ?, ?, ?)", values)

    def _key(self, source: str) -> bytes | None:
        """Equal for equal sources. Only the seed and the texts decide the order of the keys."""
        tidy = " ".join(source.split())
        return hashlib.sha256(f"{self._seed} {tidy}".encode()).digest()[:16] if tidy else None

    def group(self, needs_references: bool) -> int:
        """Returns how many training inputs are whole. Rows without a source stay apart."""
        self._run("CREATE INDEX rows_by_key ON rows (given, key)")
        self._run("CREATE TABLE inputs (first INTEGER PRIMARY KEY, given, split, key, is_whole)")
        self._run(
            "INSERT INTO inputs SELECT min(rowid), given, given, key, "
            "key NOT NULL AND (max(has_reference) OR NOT ?) "
            "FROM rows GROUP BY given, coalesce(key, rowid) ORDER BY 1",
            (needs_references,),
        )
        whole = self._run("SELECT count(*) FROM inputs WHERE split = 'train' AND is_whole")
        return whole.fetchone()[0]

    def move(self, count: int, split: str) -> None:
        """Takes whole inputs out of training. The others stay, to be dropped and counted there."""
        self._run(
            "UPDATE inputs SET split = ? WHERE first IN "
            "(SELECT first FROM inputs WHERE split = 'train' AND is_whole ORDER BY key LIMIT ?)",
            (split, count),
        )

    def shared(self, first: str, second: str) -> int:
        """How many sources are in both splits."""
        keys = "SELECT key FROM inputs WHERE split = ? AND key NOT NULL"
        both = self._run(f"SELECT count(*) FROM ({keys} INTERSECT {keys})", (first, second))
        return both.fetchone()[0]

    def inputs(self, split: str) -> Iterator[list[Example]]:
        """Each input's rows, all in the order of the files."""
        chosen = "SELECT first, given, key FROM inputs WHERE split = ? ORDER BY first"
        for first, given, key in self._run(chosen, (split,)):
            where, values = (
                ("given = ? AND key = ?", [given, key]) if key else ("rowid = ?", [first])
            )
            bodies = self._run(f"SELECT body FROM rows WHERE {where} ORDER BY rowid", values)
            yield [Example(**json.loads(body)) for (body,) in bodies]
