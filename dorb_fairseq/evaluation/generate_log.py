"""Reads the outputs in what `fairseq-generate` prints."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.text.lines import from_one_line

_RECORD = re.compile(r"([STHDP])-(\d+)(?:\t(.*))?")
_MODEL_SCORE = re.compile(r"^-?(\d+\.\d+(e[-+]?\d+)?|\d+(?=\t)|inf|nan)(\t|$)")  # unless cut out
_SIGN_OF_A_LOG = re.compile(r"[STHDP]-\d+\t|.* \| INFO \| fairseq")


class Outputs(NamedTuple):
    """One file's texts by the index of their input, and what it shows of those inputs."""

    texts: Mapping[int, str]
    sources: Mapping[int, str] = {}
    targets: Mapping[int, str] = {}


def is_generate_log(lines: Sequence[str]) -> bool:
    return any(map(_SIGN_OF_A_LOG.match, lines))


def count_inputs(lines: Sequence[str]) -> int:
    return len({found[2] for found in map(_RECORD.fullmatch, lines) if found and found[1] == "D"})


def read_generate_log(lines: Sequence[str], path: Path, inputs: int) -> Outputs:
    """The first `D-` line of each input, and its `S-` and `T-` lines."""
    outputs: dict[int, str] = {}
    shown: dict[str, dict[int, str]] = {"S": {}, "T": {}}
    closed: set[int] = set()  # by a P- line, which shows that the D- line was written whole
    previous = None
    for number, line in enumerate(lines, 1):
        if not (record := _RECORD.fullmatch(line)):
            continue
        kind, index, text = record[1], int(record[2]), record[3] or ""
        if kind in shown and index < inputs:
            shown[kind][index] = from_one_line(text)
        elif kind == "P":
            closed.add(index)
        elif kind == "D":
            if index in outputs and index != previous:
                raise DorbError(f"{path}, line {number} repeats D-{index}: it holds several runs")
            outputs.setdefault(index, from_one_line(_MODEL_SCORE.sub("", text)))
            previous = index
    if not outputs:
        raise DorbError(
            f"{path} is a fairseq-generate log without D- lines: "
            "the run failed or had --quiet, or the lines were filtered out"
        )
    if max(outputs) >= inputs:
        raise DorbError(
            f"{path} has an output D-{max(outputs)}, but there are references for only "
            f"{inputs:,} inputs: is it of another split?"
        )
    complete = outputs.keys() & closed if closed else outputs.keys()
    if missing := set(range(inputs)) - complete:
        raise DorbError(
            f"{path} is a partial log, or of another split: it lacks {len(missing):,} of the "
            f"{inputs:,} outputs, such as D-{min(missing)}"
        )
    return Outputs(outputs, shown["S"], shown["T"])
