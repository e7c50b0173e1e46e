"""How a format wants its examples prepared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dorb_fairseq.example import Example
from dorb_fairseq.prepared.vocabulary import Vocabulary


@dataclass(frozen=True)
class Settings:
    task: str
    source_lang: str
    target_lang: str
    vocab_size: int
    max_length: int
    markers: Sequence[str] = ()
    vocabulary: str | Vocabulary = "pieces"  # the kind to learn, or a finished one
    options: Mapping[str, Any] = field(default_factory=dict)  # for the manifest
    # What the model reads when it learns one reference, and what it is to write for a reference.
    training_source: Callable[[Example, str], str] = lambda example, reference: example.source
    target: Callable[[str], str] = lambda reference: reference
    source_is_text: bool = True  # if it only names the input, its tokens are just EOS
    needs_references: bool = True  # or else sources alone are trained on
    cuts: bool = False  # cut a text at `max_length`, and do not drop its input
    add_files: Callable[[Path], object] = lambda folder: None  # given the otherwise finished folder
