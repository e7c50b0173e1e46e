"""Reads references from a prepared folder or from files."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from dorb_fairseq.corpora.table_files import is_table, saved_splits
from dorb_fairseq.corpora.webnlg import read_webnlg
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.coco_json import is_coco, read_annotations
from dorb_fairseq.evaluation.generate_log import is_generate_log
from dorb_fairseq.evaluation.row_matching import in_order_of, pooled
from dorb_fairseq.evaluation.text_files import Side, read_lines_or_table
from dorb_fairseq.example import Example
from dorb_fairseq.files import content_suffix
from dorb_fairseq.prepared import read_examples
from dorb_fairseq.text.lines import from_one_line

logger = logging.getLogger(__name__)


def read_split(folder: Path, split: str) -> list[Example]:
    """A split without any reference is left to the metrics, of which some need none."""
    examples = list(read_examples(folder, split))
    if not any(example.references for example in examples):
        return examples
    return all_referenced(examples, f"the {split} split of {folder}")


def read_reference_files(
    paths: Sequence[Path], lang: str, side: Side, outputs: range
) -> list[Example]:
    """One COCO annotation file, WebNLG files or folders, or any number of tables and line files.

    `outputs` is how many there may be, which tells whether a table's rows are inputs.
    """
    if all(map(_is_webnlg, paths)):
        entries = (entry for entry in read_webnlg(paths, lang) if isinstance(entry, Example))
        return all_referenced(entries, str(paths[0]))
    whole = [path for path in paths if _is_webnlg(path) or is_coco(path, side)]
    if not whole:
        return _read_columns(paths, side, outputs)
    if len(paths) > 1:
        raise DorbError(
            f"{whole[0]} holds all the references of an input: give it as the only --ref"
        )
    return all_referenced(read_annotations(paths[0], side.layout.encoding), str(paths[0]))


def count_to_last_text(lines: Sequence[str]) -> int:
    """Editors add blank lines to the end of a file."""
    return next((count for count in range(len(lines), 0, -1) if lines[count - 1].strip()), 0)


def all_referenced(stream: Iterable[Example], place: str) -> list[Example]:
    examples = list(stream)
    lacking = sum(not example.references for example in examples)
    if lacking == len(examples):
        raise DorbError(f"{place} has no references")
    if lacking:
        logger.warning("%s: %d inputs have no reference, and match nothing", place, lacking)
    return [e if e.references else replace(e, references=[""]) for e in examples]


def _is_webnlg(path: Path) -> bool:
    is_folder = path.is_dir() and not (is_table(path) or saved_splits(path))
    return is_folder or content_suffix(path) == ".xml"


def _read_columns(paths: Sequence[Path], side: Side, outputs: range) -> list[Example]:
    """Line or row i of each file has references for input i, unless it is blank."""
    columns: list[list[Example]] = []
    tables, inputs = {}, 0
    for path in paths:
        if isinstance(content := read_lines_or_table(path, side), dict):
            tables[path] = _inputs_of(list(content.values()), side, outputs, path)
            columns.append(tables[path])
            inputs = max(inputs, len(tables[path]))
        elif is_generate_log(content):
            raise DorbError(f"{path} is a fairseq-generate log, not a file of references")
        else:
            columns.append([Example("", [from_one_line(line.strip())]) for line in content])
            inputs = max(inputs, count_to_last_text(content))
    if not inputs:
        raise DorbError(f"{paths[0]} has no references")
    if min(map(len, columns)) < inputs:
        sizes = (f"{path} has {len(lines):,}" for path, lines in zip(paths, columns, strict=True))
        raise DorbError(
            f"the reference files differ in their numbers of lines ({', '.join(sizes)}): "
            "write a blank line where a reference is absent"
        )
    first = next(iter(tables.values()), columns[0])
    columns = [
        in_order_of(first, rows, side, path) if path in tables else rows
        for path, rows in zip(paths, columns, strict=True)
    ]
    texts = [[t for rows in columns for t in rows[i].references if t] for i in range(inputs)]
    if [] in texts and not tables:
        raise DorbError(
            f"line {texts.index([]) + 1} is blank in {', '.join(map(str, paths))}, "
            "and every input needs a reference"
        )
    examples = (replace(first[index], references=own) for index, own in enumerate(texts))
    return all_referenced(examples, str(paths[0]))


def _inputs_of(rows: list[Example], side: Side, outputs: range, path: Path) -> list[Example]:
    """Each row is an input if each has an output. Otherwise rows may share an input."""
    inputs = pooled(rows, side)
    if len(inputs) == len(rows):
        return rows
    shared = f"{path} has {len(rows):,} rows for {len(inputs):,} inputs"
    if (len(rows) in outputs) == (len(inputs) in outputs):
        raise DorbError(
            f"{shared}, and there are {outputs[0]:,} outputs"
            f"{' and blank lines after them' if len(rows) in outputs else ''}: give one for each "
            "input, in the order of their first rows, or one for each row"
        )
    if len(inputs) in outputs:
        logger.warning("%s, so each output has all the rows of its input as references", shared)
        return inputs
    if len(inputs) < len(rows) / 2:
        logger.warning(
            "%s, and each output is scored against its own row alone: "
            "for all of an input's references, give one output for each input",
            shared,
        )
    return rows
