"""manifest.json: what a prepared folder is for, and what it holds."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from msgspec import convert

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes

# A folder gets version 2 only if its tokens encode line breaks, tabs, runs of spaces or prompts.
# Any other stays at version 1, so that older releases can still read it.
FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
PLANNER_FILE = "planner.pt"

_Stored = TypeVar("_Stored")


@dataclass
class SplitCounts:
    """`inputs` and `references` count what was kept, `dropped` the inputs left out."""

    inputs: int = 0
    references: int = 0
    dropped: int = 0
    dropped_by_reason: dict[str, int] = field(default_factory=dict)
    cut: dict[str, dict[str, int]] = field(default_factory=dict)  # texts and tokens, for each side
    lost_characters: dict[str, int] = field(default_factory=dict)  # in how many inputs each is

    def drop(self, reason: str) -> None:
        self.dropped += 1
        self.dropped_by_reason[reason] = self.dropped_by_reason.get(reason, 0) + 1


@dataclass(frozen=True)
class Manifest:
    task: str
    source_lang: str
    target_lang: str
    splits: dict[str, SplitCounts]
    vocabulary: str = "pieces"
    options: dict[str, Any] = field(default_factory=dict)  # to treat a new input as the others were
    files: list[str] = field(default_factory=list)  # all that `dorb prepare` wrote
    keeps_spacing: bool = False  # release 0.1 collapsed all white space before tokenising
    format_version: int = 1


def write_manifest(folder: Path, manifest: Manifest) -> None:
    fields = {"format_version": manifest.format_version, **asdict(manifest)}
    (folder / MANIFEST_FILE).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    """Refuses a folder that is not prepared, or not in a format that this version knows."""
    path = folder / MANIFEST_FILE
    if not folder.is_dir():
        raise DorbError(f"there is no folder {folder.absolute()}")
    if not path.is_file():
        raise DorbError(f"{folder} has no {MANIFEST_FILE}: make the folder with `dorb prepare`")
    return read_stored(path, Manifest, FORMAT_VERSION)


def read_stored(path: Path, kind: type[_Stored], newest_version: int) -> _Stored:
    """One of a prepared folder's JSON files, checked against the types of `kind`."""
    with open_bytes(path) as file:
        content = file.read()
    try:
        fields = json.loads(content)
        if (version := convert(fields["format_version"], int)) <= newest_version:
            return convert(fields, kind)
    except KeyError as error:
        raise DorbError(f"{path} has no {error}: run `dorb prepare` again") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise DorbError(f"{path} is damaged ({error}): run `dorb prepare` again") from error
    raise DorbError(
        f"{path} has format_version {version}, and this dorb_fairseq reads up to "
        f"{newest_version}: upgrade it, or run `dorb prepare` again"
    )


def require_split(folder: Path, split: str) -> None:
    splits = read_manifest(folder).splits
    if split not in splits:
        raise DorbError(f"{folder} has no split {split!r}, only {', '.join(splits)}")
