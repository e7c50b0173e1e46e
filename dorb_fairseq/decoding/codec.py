"""What decoding and training need of a task: its tokens as text, and the form of its outputs."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from torch import Tensor

from dorb_fairseq.decoding.rules import OutputRules
from dorb_fairseq.example import Example

Batch = dict[str, Any]  # as a fairseq dataset collates it


class TextCodec(Protocol):
    """`tasks.codec.build_codec` makes one for any task. A batch may lack targets."""

    dictionary: Any  # of the targets
    lang: str  # of the outputs whose example names none
    target_langs: list[str]  # all that are known before any data is read
    has_references: bool
    unkpen: float  # the default of --unkpen

    @property
    def readable_pieces(self) -> list[str]:
        """The dictionary's pieces, spelled as SentencePiece would."""

    def length_limits(self, batch: Batch, a: float, b: int) -> Tensor:
        """[B]: ax + b tokens, x being the longer of an input's source and any reference."""

    def rules(self, batch: Batch, limits: Tensor, given: Tensor | int = 0) -> OutputRules:
        """For outputs of up to `limits` [B] tokens, the first `given` [B] from their references."""

    def examples(self, batch: Batch) -> Sequence[Example]:
        """The text of each input."""

    def texts(self, tokens: Tensor, examples: Sequence[Example]) -> list[str]:
        """Outputs [P, T] as plain text, each with the words that it copied from its example."""

    def display_pieces(self, tokens: Tensor, example: Example) -> list[str]:
        """One output's tokens [T], each with any space that comes before it."""

    def references(self, split: str) -> Iterable[Example]:
        """Each input once, streamed, with its references and language. Its source may be empty."""

    def in_other_languages(self, split: str, known: Sequence[Example]) -> list[Example]:
        """The first inputs of each language that the `known` ones lack."""
