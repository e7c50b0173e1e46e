"""Reads systems' outputs, and lines them up with the references."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dorb_fairseq.corpora.captions import as_id
from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.checks import check_outputs
from dorb_fairseq.evaluation.coco_json import read_results
from dorb_fairseq.evaluation.generate_log import is_generate_log, read_generate_log
from dorb_fairseq.evaluation.references import count_to_last_text, read_segments
from dorb_fairseq.example import Example
from dorb_fairseq.files import content_suffix

logger = logging.getLogger(__name__)

_LEADING_SCORE = re.compile(r"-\d+\.\d+(e-?\d+)?\t")


def read_runs(
    paths: Sequence[Path], examples: Sequence[Example]
) -> tuple[list[list[str]], list[Example]]:
    """Each file's outputs, and their examples: COCO results may cover only some of the images."""
    found = [_read_outputs(path, examples) for path in paths]
    covered = sorted(found[0])
    for path, outputs in zip(paths, found, strict=True):
        if outputs.keys() != found[0].keys():
            raise DorbError(f"{paths[0]} and {path} describe different images")
    if len(covered) < len(examples):
        logger.warning(
            "scoring the %d of %d images that have an output", len(covered), len(examples)
        )
    runs = [[outputs[index] for index in covered] for outputs in found]
    scored = [examples[index] for index in covered]
    for path, run in zip(paths, runs, strict=True):
        check_outputs(run, scored, str(path))
    return runs, scored


def _read_outputs(path: Path, examples: Sequence[Example]) -> dict[int, str]:
    """By the index of the example."""
    if content_suffix(path) == ".json":
        return _match_images(read_results(path), examples, path)
    lines = read_segments(path)
    if is_generate_log(lines):
        return dict(enumerate(read_generate_log(lines, path, len(examples))))
    if sum(bool(_LEADING_SCORE.match(line)) for line in lines) > len(lines) / 2:
        raise DorbError(f"{path} has model scores before its outputs: give the whole log")
    lines = [line.strip() for line in lines]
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
    return dict(enumerate(lines[: len(examples)]))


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
