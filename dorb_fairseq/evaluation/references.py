"""Reads references from a prepared folder or from files."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from dorb_fairseq.corpora.webnlg import read_webnlg
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.coco_json import read_annotations
from dorb_fairseq.evaluation.generate_log import is_generate_log
from dorb_fairseq.example import Example
from dorb_fairseq.files import content_suffix, read_lines
from dorb_fairseq.prepared import read_examples

logger = logging.getLogger(__name__)


def read_split(folder: Path, split: str) -> list[Example]:
    """A split without any reference is left to the metrics, of which some need none."""
    examples = list(read_examples(folder, split))
    if not any(example.references for example in examples):
        return examples
    return _all_referenced(examples, f"the {split} split of {folder}")


def read_reference_files(paths: Sequence[Path], lang: str) -> list[Example]:
    """One COCO annotation file, WebNLG files or folders, or any number of files of lines."""
    if all(path.is_dir() or content_suffix(path) == ".xml" for path in paths):
        entries = (entry for entry in read_webnlg(paths, lang) if isinstance(entry, Example))
        return _all_referenced(entries, str(paths[0]))
    structured = [path for path in paths if content_suffix(path) in (".json", ".xml")]
    if not structured:
        return _read_columns(paths)
    if len(paths) > 1:
        raise DorbError(
            f"{structured[0]} holds all the references of an input: give it as the only --ref"
        )
    return _all_referenced(read_annotations(paths[0]), str(paths[0]))


def read_segments(path: Path) -> list[str]:
    """The lines of a file, unless it is markup, which would be scored as words."""
    lines = list(read_lines(path))
    if any(line.lstrip().lower().startswith("<seg ") for line in lines):
        raise DorbError(
            f"{path} is WMT SGML or XML: give outputs as plain lines, and references as --data "
            "from `dorb prepare parallel`"
        )
    return lines


def count_to_last_text(lines: Sequence[str]) -> int:
    """Editors add blank lines to the end of a file."""
    return next((count for count in range(len(lines), 0, -1) if lines[count - 1]), 0)


def _all_referenced(stream: Iterable[Example], place: str) -> list[Example]:
    examples = list(stream)
    lacking = sum(not example.references for example in examples)
    if lacking == len(examples):
        raise DorbError(f"{place} has no references")
    if lacking:
        logger.warning("%s: %d inputs have no reference, and match nothing", place, lacking)
    return [e if e.references else replace(e, references=[""]) for e in examples]


def _read_columns(paths: Sequence[Path]) -> list[Example]:
    """Line i of each file is a reference for input i, unless it is blank."""
    columns = [[line.strip() for line in read_segments(path)] for path in paths]
    for path, lines in zip(paths, columns, strict=True):
        if is_generate_log(lines):
            raise DorbError(f"{path} is a fairseq-generate log, not a file of references")
    inputs = max(map(count_to_last_text, columns))
    if not inputs:
        raise DorbError(f"{paths[0]} has no references")
    if min(map(len, columns)) < inputs:
        sizes = (f"{path} has {len(lines):,}" for path, lines in zip(paths, columns, strict=True))
        raise DorbError(
            f"the reference files differ in their numbers of lines ({', '.join(sizes)}): "
            "write a blank line where a reference is absent"
        )
    rows = [[lines[index] for lines in columns if lines[index]] for index in range(inputs)]
    if [] in rows:
        raise DorbError(
            f"line {rows.index([]) + 1} is blank in {', '.join(map(str, paths))}, "
            "and every input needs a reference"
        )
    return [Example("", references) for references in rows]
