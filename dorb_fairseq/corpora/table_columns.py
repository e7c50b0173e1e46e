"""Which columns of a table mean what: the source, the references, and the rest."""

import json
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from dorb_fairseq.corpora.table_files import read_rows
from dorb_fairseq.corpora.table_rows import Layout, Row, require_distinct
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS, TARGET_LANG, TURNS, Example
from dorb_fairseq.text.normalise import name_key

logger = logging.getLogger(__name__)

MISSING: Any = object()

_CHAT_COLUMNS = ("messages", "conversations")
_ANSWERING_ROLES = ("assistant", "gpt", "chatgpt", "bard", "bing", "model")
_PYTHON_LIST = re.compile(r"\[\{?'.*\]", re.DOTALL)  # as a data frame writes one into CSV
_LISTED = 20

_key = lru_cache(4096)(name_key)  # every row repeats the names


class Columns:
    """The columns of all the files read so far."""

    def __init__(self, source: str | None, targets: Sequence[str] | None, layout: Layout) -> None:
        self._source, self._chats = source or "source", () if source else _CHAT_COLUMNS
        self._targets = targets or ([] if _key(self._source) == "target" else ["target"])
        if _key(self._source) in map(_key, self._targets):
            raise DorbError(f"{self._source!r} is given twice: a chat needs only --source-column")
        self._layout = layout
        self._chosen: set[str] = set()  # the keys of columns that gave a source or a reference
        self._spellings: dict[str, str] = {}  # each column's first spelling, used for all rows
        self._names_targets, self._unseen_targets = bool(targets), list(targets or ())
        self._listed: dict[Path, str] = {}  # each file's columns, for messages
        self._with_targets: set[Path] = set()

    @property
    def others(self) -> list[str]:
        return [name for key, name in self._spellings.items() if key not in self._chosen]

    def read(self, path: Path) -> Iterator[tuple[str, Example]]:
        """Each row's place and example, whose extras are all its columns but the source."""
        names: tuple[str, ...] = ()
        for row in read_rows(path, [self._source, *self._chats, *self._targets], self._layout):
            if tuple(row.cells) != names:  # in JSON each row has its own
                names = tuple(row.cells)
                self._learn_names(row)
            if any(value not in ("", None) for value in row.cells.values()):
                example = self._example(row, path)
                if path not in self._listed:
                    self._listed[path] = list_columns(row)
                    if any(map(_PYTHON_LIST.fullmatch, [example.source, *example.references])):
                        logger.warning("%s: a list is read as one text, unlike in JSON", row.place)
                yield row.place, example
        if path not in self._listed:
            raise DorbError(f"{path} has no rows of data")

    def check_targets(self, train: Sequence[Path], valid: Sequence[Path]) -> bool:
        """Whether training has references. If so, only test files may lack their columns."""
        if self._unseen_targets:
            raise DorbError(
                f"{train[0]} has no column {self._unseen_targets[0]!r}, "
                f"only {self._listed[train[0]]}: choose with --target-column"
            )
        has_references = not self._with_targets.isdisjoint(train)
        advice = "if a column holds them, add it to --target-column"
        for path, listed in self._listed.items():
            if path in self._with_targets:
                continue
            if (has_references or self._names_targets) and path in (*train, *valid):
                raise DorbError(f"{path} needs references, and has only {listed}: {advice}")
            logger.warning("%s gives no references: its columns are %s; %s", path, listed, advice)
        return has_references

    def _learn_names(self, row: Row) -> None:
        require_distinct(row.cells, row.place)
        known = len(self._spellings)
        for name, key in zip(row.cells, map(_key, row.cells), strict=True):
            self._spellings.setdefault(key, key if key == TARGET_LANG else name.strip())
        if len(self._spellings) > known:
            require_distinct(self._spellings, f"with {row.place}, the table")
        for name in filter(self._spellings.__contains__, (ALL_ROWS, TURNS)):
            raise DorbError(f"{row.place}: the name {name!r} is reserved: rename that column")

    def _example(self, row: Row, path: Path) -> Example:
        found = {name: reference_columns(row, name, self._source) for name in self._targets}
        targets = list({_key(name): name for names in found.values() for name in names}.values())
        self._unseen_targets = [name for name in self._unseen_targets if not found[name]]
        references = [text for name in targets for text in texts_of(row, name)]
        # Beside a chat, a column `source` often names the corpus that the chat came from.
        chats = (name for name in self._chats if not targets and is_chat(find(row.cells, name)))
        source = next(chats, self._source)
        if (value := find(row.cells, source)) is MISSING:
            raise DorbError(
                f"{row.place} has no column {source!r}, only {list_columns(row)}: "
                "choose with --source-column, or give --columns if there is no header"
            )
        chat: dict[str, Any] = {}
        if is_chat(value):
            value, answers, chat = read_chat(row, source, is_answered=not targets)
            if answers:
                references, targets = answers, [source]
        if targets:
            self._with_targets.add(path)
        self._chosen.update(map(_key, (source, *targets)))
        rest = {
            self._spellings[_key(n)]: v for n, v in row.cells.items() if _key(n) != _key(source)
        }
        return Example(_text(value, row, source), list(filter(None, references)), rest | chat)


def find(value: Any, name: str) -> Any:
    """A column, or a field in one: `translation.en`, `answers.0.text`, `answers.text` (all)."""
    if isinstance(value, list):
        index, _, rest = name.partition(".")
        if not index.isdecimal():
            fields = [find(item, name) for item in value]
            return MISSING if fields and all(field is MISSING for field in fields) else fields
        value = value[int(index)] if int(index) < len(value) else None
        return find(value, rest) if rest else value
    if not isinstance(value, Mapping):
        return None if value is None else MISSING
    if name in value:
        return value[name]
    wanted, inner = _key(name), MISSING
    for own, field in value.items():
        if _key(own) == wanted:
            return field
        if inner is MISSING and wanted.startswith(f"{_key(own)}."):
            inner = find(field, wanted.removeprefix(f"{_key(own)}."))
    return inner


def reference_columns(row: Row, name: str, source: str = "") -> list[str]:
    """The column itself or, in a row that lacks it, its numbered ones: `summary1`, `summary_2`."""
    if find(row.cells, name) is not MISSING:
        return [name]
    numbered = re.compile(rf"{re.escape(_key(name))}[ _-]?\d+")
    return [own for own in row.cells if numbered.fullmatch(_key(own)) and _key(own) != _key(source)]


def texts_of(row: Row, name: str) -> list[str]:
    """A cell's text, the texts of its list, or the last message of its chat. Any may be blank."""
    value = find(row.cells, name)
    if value and is_chat(value):
        value = _turn(value[-1], row, name)[1]
    return [_text(item, row, name) for item in (value if isinstance(value, list) else [value])]


def list_columns(row: Row) -> str:
    def names(value: Any, depth: int = 3) -> Iterator[str]:
        for name, field in value.items():
            is_nested = depth and field and isinstance(field, dict)
            yield from (f"{name}.{x}" for x in names(field, depth - 1)) if is_nested else [name]

    shown = [repr(name[:60]) for name in islice(names(row.cells), _LISTED + 1)]
    return ", ".join(shown[:_LISTED]) + (", ..." if len(shown) > _LISTED else "")


def is_chat(value: Any) -> bool:
    """In OpenAI's or ShareGPT's form. An empty one counts, as corpora have a few."""
    if not isinstance(value, list):
        return value is None
    return all(isinstance(m, dict) and (m.get("role") or m.get("from")) for m in value)


def read_chat(row: Row, column: str, is_answered: bool) -> tuple[str, list[str], dict[str, Any]]:
    """Its source, any answer that ends it, and the extras that keep a source's several turns."""
    turns = [_turn(message, row, column) for message in find(row.cells, column) or ()]
    has_answer = is_answered and turns and turns[-1][0].lower() in _ANSWERING_ROLES
    answers = [turns.pop()[1]] if has_answer else []
    if len(turns) < 2:
        return "".join(text for _, text in turns), answers, {}
    messages = [{"role": _usual_role(role), "content": text} for role, text in turns]
    return "\n".join(map(": ".join, turns)), answers, {TURNS: messages}


def _turn(message: dict[str, Any], row: Row, column: str) -> tuple[str, str]:
    """A message's role and text."""
    content = message.get("content", message.get("value"))
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise DorbError(f"{row.place} has a picture or another part without text in {column!r}")
        content = "".join(map(str, parts))
    return str(message.get("role") or message["from"]), _text(content, row, column)


def _usual_role(role: str) -> str:
    """As chat templates name it."""
    role = role.lower()
    return "assistant" if role in _ANSWERING_ROLES else "user" if role == "human" else role


def _text(value: Any, row: Row, column: str) -> str:
    if isinstance(value, list | dict | bytes):
        kind = {dict: "an object", bytes: "bytes"}.get(type(value), "a list")
        advice = f": name one field, as in {column}.NAME" if isinstance(value, dict) else ""
        raise DorbError(f"{row.place} has {kind} in {column!r}, where a text belongs{advice}")
    if value in (None, MISSING) or (isinstance(value, float) and math.isnan(value)):
        return ""  # NaN is a data frame's blank
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return "" if text.isspace() else text
