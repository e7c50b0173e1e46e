"""Reads systems' outputs, and lines them up with the references."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.corpora.captions import as_id
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_outputs
from dorb_fairseq.evaluation.generate_log import (
    Outputs,
    check_inputs,
    check_one_split,
    count_inputs,
    is_generate_log,
    read_generate_log,
)
from dorb_fairseq.evaluation.references import count_to_last_text, in_order_of
from dorb_fairseq.evaluation.text_files import (
    OUTPUT_NAMES,
    REFERENCE_NAMES,
    Side,
    first_text,
    is_coco,
    read_lines_or_table,
    read_results,
)
from dorb_fairseq.example import Example
from dorb_fairseq.files import EncodingError
from dorb_fairseq.text.lines import from_one_line

logger = logging.getLogger(__name__)


class OutputFile(NamedTuple):
    path: Path
    size: range  # how many inputs it may be for: blank lines at its end may be outputs or not
    line_up: Callable[[Sequence[Example]], Outputs]
    is_table: bool = False


def read_output_file(path: Path, side: Side) -> OutputFile:
    try:
        if is_coco(path, side):
            found = read_results(path, side.layout.encoding)
            size = range(len(found), len(found) + 1)
            return OutputFile(path, size, lambda e: Outputs(_match_images(found, e, path)))
        content = read_lines_or_table(path, side)
    except EncodingError as error:
        error.flag = "--hyp-encoding"
        raise
    if isinstance(content, dict):
        size = range(len(content), len(content) + 1)
        return OutputFile(path, size, partial(_match_rows, content, side, path), is_table=True)
    if is_generate_log(content):
        size = range(inputs := count_inputs(content), inputs + 1)
        return OutputFile(path, size, lambda e: read_generate_log(content, path, len(e)))
    size = range(count_to_last_text(content), len(content) + 1)
    return OutputFile(path, size, partial(_match_lines, content, path))


def line_up_runs(
    files: Sequence[OutputFile],
    examples: Sequence[Example],
    join: Callable[[Outputs], Outputs] | None = None,
) -> tuple[list[list[str]], list[Example]]:
    """Each file's outputs, and their examples: COCO results may cover only some of the images.

    `join` turns any subword pieces into text.
    """
    found = [file.line_up(examples) for file in files]
    found = list(map(join, found)) if join else found
    covered = sorted(found[0].texts)
    for file, outputs in zip(files, found, strict=True):
        if outputs.texts.keys() != found[0].texts.keys():
            raise DorbError(f"{files[0].path} and {file.path} describe different images")
    if len(covered) < len(examples):
        logger.warning(
            "scoring the %d of %d images that have an output", len(covered), len(examples)
        )
    runs = [[outputs.texts[index] for index in covered] for outputs in found]
    scored = [examples[index] for index in covered]
    for file, run, outputs in zip(files, runs, found, strict=True):
        check_outputs(run, scored, str(file.path))
        check_inputs(outputs, examples, file.path)
    if not any(example.source for example in examples):
        check_one_split({f.path: o.sources for f, o in zip(files, found, strict=True) if o.sources})
    return runs, scored


def _match_lines(lines: Sequence[str], path: Path, examples: Sequence[Example]) -> Outputs:
    lines = [line.strip() for line in lines]
    _require_no_header(lines, path, examples)
    if not count_to_last_text(lines) <= len(examples) <= len(lines):
        raise DorbError(
            f"{path} has {len(lines):,} lines, but there are references for {len(examples):,} "
            "inputs: each needs one line, blank if its output is empty"
            + (" (for a part of WebNLG, see --subset)" if "category" in examples[0].extras else "")
        )
    if len(lines) > len(examples) and "" in lines[: len(examples)]:
        raise DorbError(
            f"{path} has {len(lines):,} lines for {len(examples):,} inputs, and line "
            f"{lines.index('') + 1} is blank: remove the blank lines that are not empty outputs"
        )
    return Outputs(dict(enumerate(map(from_one_line, lines[: len(examples)]))))


def _require_no_header(lines: Sequence[str], path: Path, examples: Sequence[Example]) -> None:
    """One word at the top of a file is a text, unless the other side shows that it is not."""
    in_outputs = any(line.lower() in OUTPUT_NAMES for line in lines[:1])
    in_references = any(text.lower() in REFERENCE_NAMES for text in examples[0].references)
    if (in_outputs and (in_references or len(lines) > len(examples))) or (
        in_references and count_to_last_text(lines) < len(examples)
    ):
        raise DorbError(
            f"the first line of {path} or of the references seems to be a header: "
            "remove it, or name it with --hyp-column or --ref-column"
        )


def _match_rows(
    table: dict[str, Example], side: Side, path: Path, examples: Sequence[Example]
) -> Outputs:
    for place, row in table.items():
        if len(row.references) > 1:
            raise DorbError(
                f"{place} has {len(row.references)} outputs: choose one with --hyp-column, "
                "as NAME.0 for the first of a list"
            )
    rows = list(table.values())
    if len(rows) != len(examples):
        raise DorbError(
            f"{path} has {len(rows):,} rows, but there are references for {len(examples):,} "
            "inputs: each needs one row, with an id or a source if its output is empty"
        )
    rows = in_order_of(examples, rows, side, path)
    texts = {index: "".join(row.references) for index, row in enumerate(rows)}
    # Without sources, a column of references tells which inputs the rows are for.
    targets = ("" if row.source else first_text(row.extras, REFERENCE_NAMES) for row in rows)
    return Outputs(texts, targets={index: text for index, text in enumerate(targets) if text})


def _match_images(
    captions: dict[str, str], examples: Sequence[Example], path: Path
) -> dict[int, str]:
    if not all("image_id" in example.extras for example in examples):
        return _match_by_order(captions, len(examples), path)
    ids = [as_id(str(example.extras["image_id"])) for example in examples]
    indices, uses = {image: index for index, image in enumerate(ids)}, Counter(ids)
    for image in captions:
        if not uses[image]:
            raise DorbError(f"{path} describes image {image}, for which there is no reference")
        if uses[image] > 1:
            raise DorbError(
                f"{path} describes image {image}, which is the id of {uses[image]} inputs: "
                "give the outputs as lines"
            )
    return {indices[image]: caption for image, caption in captions.items()}


def _match_by_order(captions: dict[str, str], inputs: int, path: Path) -> dict[int, str]:
    """Safe only where the order of the entries and the order of their ids agree."""
    if len(captions) != inputs:
        raise DorbError(f"{path} has {len(captions):,} captions for {inputs:,} inputs")
    if list(captions) != sorted(captions, key=lambda image: (len(image), image)):
        raise DorbError(
            f"{path} is not in order of image id, and the references have no ids: "
            "give a COCO annotation file as --ref"
        )
    logger.warning("the references have no image ids, so they are taken in the order of %s", path)
    return dict(enumerate(captions.values()))
