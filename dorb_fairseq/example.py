"""What a reward knows about one input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

ALL_ROWS = "all_rows"  # the key in `extras` for every row of a table that an input was made from
TARGET_LANG = "target_lang"  # and for the language of its outputs, in data with several
TURNS = "<turns>"  # and for the messages of a source that is a chat of several

Turn = Mapping[str, str]  # a message's `role` and `content`


@dataclass(frozen=True)
class Example:
    """One input as plain text, with every reference written for it.

    `extras` holds what else the task knows, such as WebNLG's `triples` and `category`.
    """

    source: str
    references: Sequence[str]
    extras: Mapping[str, Any] = field(default_factory=dict)

    @property
    def lang(self) -> str | None:
        """The language of its outputs, if it has one of its own."""
        code = self.extras.get(TARGET_LANG)
        return code if isinstance(code, str) and code.strip() else None

    @property
    def is_image(self) -> bool:
        """If so, `source` is at most a file's name. A table's column `image_id` makes no image."""
        return "image_id" in self.extras and ALL_ROWS not in self.extras
