"""A reward function that was written for TRL: `function(prompts, completions, **columns)`."""

import asyncio
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS, TURNS, Example
from dorb_fairseq.text.normalise import name_key

# A prepared folder keeps a table's references without their column's name. These are the usual.
_REFERENCE_NAMES = (
    *("target", "reference", "ground_truth", "solution"),
    *("answer", "completion", "label", "output"),
)
_TAKES_TEXT_FOR_A_MESSAGE = re.compile("string indices|'str' object has no attribute 'get'")
_OWN_OPTIONS = ("reference_column", "chat")
_OF_TRLS_TRAINER = ("completion_ids", "completions_ids", "trainer_state")


class MissingColumn(DorbError):
    """The function needs a column that the data lacks."""


def is_for_trl(function: Callable[..., Any]) -> bool:
    try:
        return "completions" in inspect.signature(function).parameters
    except ValueError:  # A compiled function may not tell.
        return False


class TrlFunction:
    """Takes `(hypotheses, examples, **options)`, and calls the function as TRL would."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._takes_all = any(own.kind == own.VAR_KEYWORD for own in parameters)
        named = [own for own in parameters if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)]
        self._named = [own.name for own in named]
        self._required = [own.name for own in named if own.default is own.empty]
        self._with_defaults = [
            own.name for own in named if own.name not in self._required and own.default is not None
        ]
        self._reads_chats: bool | None = None  # unknown until a call has succeeded
        if lacking := [name for name in self._required if name in _OF_TRLS_TRAINER]:
            raise DorbError(f"it needs {lacking[0]}, and a reward here gets only text and columns")

    def check_options(self, options: Mapping[str, Any]) -> None:
        unknown = [key for key in options if key not in (*self._named, *_OWN_OPTIONS)]
        if unknown and not self._takes_all:
            raise DorbError(f"the function has no parameter {unknown[0]!r}")

    def __call__(
        self,
        hypotheses: Sequence[str],
        examples: Sequence[Example],
        /,
        reference_column: str = "target",
        chat: bool | None = None,
        **options: Any,
    ) -> Any:
        arguments = self._columns(examples, reference_column) | options
        arguments |= {"prompts": [e.source for e in examples], "completions": hypotheses}
        if lacking := [name for name in self._required if name not in arguments]:
            raise MissingColumn(
                f"the data has no column {lacking[0]!r}. "
                f"If it was the column of references, add :reference_column={lacking[0]}"
            )
        if chat is not None:
            self._reads_chats = chat
        if self._reads_chats is None:
            try:
                scores, self._reads_chats = self._call(arguments), False
                return scores
            except (TypeError, AttributeError) as error:
                if not _TAKES_TEXT_FOR_A_MESSAGE.search(str(error)):
                    raise
                self._reads_chats = True
        if self._reads_chats:
            for name, role in (("prompts", "user"), ("completions", "assistant")):
                arguments[name] = [[{"role": role, "content": text}] for text in arguments[name]]
            pairs = zip(examples, arguments["prompts"], strict=True)
            arguments["prompts"] = [e.extras.get(TURNS, prompt) for e, prompt in pairs]
        return self._call(arguments)

    def _columns(self, examples: Sequence[Example], reference_column: str) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        if any(len(example.references) for example in examples):
            firsts = [next(iter(example.references), None) for example in examples]
            names = [name for name in _REFERENCE_NAMES if name not in self._with_defaults]
            columns |= dict.fromkeys([reference_column, *names], firsts)
            columns["references"] = [list(example.references) for example in examples]
        spelling = {name_key(name): name for name in self._named}
        names = [name for e in examples for name in e.extras if name not in (ALL_ROWS, TURNS)]
        for name in dict.fromkeys(names):
            columns[spelling.get(name_key(name), name)] = [e.extras.get(name) for e in examples]
        return columns

    def _call(self, arguments: Mapping[str, Any]) -> Any:
        taken = {name: x for name, x in arguments.items() if self._takes_all or name in self._named}
        result = self._function(**taken)
        return asyncio.run(result) if inspect.iscoroutine(result) else result
