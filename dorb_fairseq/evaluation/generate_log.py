"""Reads what `fairseq-generate` prints, and notices outputs that were made for other inputs.

A log shows an input as the model read it: cut, prefixed, reordered, in pieces or with <unk>. So a
text is compared by its letters alone, and judged by whether another input fits it better.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.text.lines import from_one_line

_RECORD = re.compile(r"([STHDP])-(\d+)(?:\t(.*))?")
_MODEL_SCORE = re.compile(r"^-?(\d+\.\d+(e[-+]?\d+)?|\d+(?=\t)|inf|nan)(\t|$)")  # unless cut out
_SIGN_OF_A_LOG = re.compile(r"[STHDP]-\d+\t|.* \| INFO \| fairseq")

_SEAM = re.compile(r"@@|[\s▁]+")
_UNKNOWN = re.compile(r"<unk>|\[UNK\]")
# Pieces' marks, Moses' escapes and language tags.
_ADDED = re.compile(r"<0x\w\w>|<U\+\w{4}>|</w>|Ġ|&#?\w{2,4};|\[[a-z]{2}_[A-Z]{2}\]|__[a-z]+__")
# GPT-2's and BART's tokens write the bytes that do not print as letters from U+0100 on.
_UNPRINTED = [*range(33), *range(127, 161), 173]
_TO_BYTES = dict(enumerate(_UNPRINTED, 0x100))
_NO_LETTER = re.compile(r"[\W_]+")
_READ, _COMPARED = 1500, 200  # characters and letters: the start of a long text is enough
_RUN = 4  # letters
_TELLING = 20  # bytes: a shorter text proves nothing alone
# The neighbouring inputs that a text is also compared with: in sorted data, its closest rivals.
_RIVALS = (-3, -2, -1, 1, 2, 3)
_CHANCE = 0.2  # the fit of unrelated sentences of one language
_GAP = "?"  # for an unknown word, among letters
_MOST_DOUBT = 0.27  # The right texts get about 0, and those of another split 0.5 or more.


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


def check_inputs(outputs: Outputs, examples: Sequence[Example], path: Path) -> None:
    sources = [[example.source] for example in examples]
    references = [list(example.references) for example in examples]
    sides = [("source", outputs.sources, sources)]
    # A test set may be binarised with its sources as dummy targets. Then the outputs decide.
    if outputs.targets != outputs.sources or (
        outputs.targets and _find_stranger(outputs.texts, references, True) is not None
    ):
        sides.append(("reference", outputs.targets, references))
    for name, shown, known in sides:
        if shown and (index := _find_stranger(shown, known, name == "reference")) is not None:
            raise DorbError(
                f"{path} is of other inputs, such as another split or language pair: for input "
                f"{index} it has the {name} {shown[index][:80]!r}, not {known[index][0][:80]!r}"
            )


def check_one_split(sources: Mapping[Path, Mapping[int, str]]) -> None:
    """Refuses logs with different sources. Tried both ways, as either may be truncated more."""

    def stranger(shown: Mapping[int, str], other: Mapping[int, str]) -> int | None:
        known = [[other.get(index, "")] for index in range(max(shown) + 1)]
        return _find_stranger(shown, known, may_be_reworded=True)

    for (path, one), (other_path, other) in pairwise(sources.items()):
        if (index := stranger(one, other)) is not None and stranger(other, one) is not None:
            raise DorbError(
                f"{path} and {other_path} are of different inputs: one has the source "
                f"{one[index][:80]!r} where the other has {other[index][:80]!r}"
            )


def _find_stranger(
    shown: Mapping[int, str], known: Sequence[Sequence[str]], may_be_reworded: bool
) -> int | None:
    """The index of a text that shows the log to be of other inputs than `known`, if it is.

    `may_be_reworded` is for a log's targets, which need not be among the references.
    """
    owns = [list(map(_letters, texts)) for texts in known]
    every_text = {text for texts in owns for text in texts}
    joined = [" ".join(texts).replace(_GAP, "") for texts in owns]
    whole = {index: _letters(text) for index, text in shown.items()}
    lines = {
        i: x[:_COMPARED] for i, x in _less_affixes(whole).items() if x.strip(_GAP) and joined[i]
    }
    changed = {
        index: line.replace(_GAP, "")
        for index, line in lines.items()
        if not _is_within(line, joined[index])
        # A data-bin has lost words that a table of outputs still shows.
        and not any(_GAP in text and _is_within(text, whole[index]) for text in owns[index])
    }
    doubts: dict[int, float] = {}
    for index, line in changed.items():
        own = joined[index]
        fit, is_part = _fit(line, own), _is_part(line, own)
        # Where most texts are shown as they are, a single one that is not stands out.
        if len(changed) < len(lines) / 2 and len(line.encode()) >= _TELLING and not is_part:
            least_fit = 0.9 if whole[index] in every_text else 0 if may_be_reworded else 0.5
            if fit < least_fit:
                return index
        others = {(index + step) % len(joined) for step in _RIVALS} - {index}
        rivals = [_fit(line, joined[other]) for other in others]
        is_by_chance = fit <= min(2 * fmean(rivals), _CHANCE)
        if not is_part and (is_by_chance if may_be_reworded else Counter(line) - Counter(own)):
            doubts[index] = 1
        else:
            doubts[index] = fmean(rival > fit for rival in rivals)
    if sum(doubts.values()) > _MOST_DOUBT * len(lines):
        return max(sorted(doubts), key=doubts.__getitem__)
    return None


def _letters(text: str) -> str:
    """Without what tokenizers add or change: marks, case, accents, spaces and punctuation."""
    parts = _UNKNOWN.split(_ADDED.sub("", _from_bytes(_SEAM.sub("", text))[:_READ]))
    return _GAP.join(_NO_LETTER.sub("", unicodedata.normalize("NFKD", x).casefold()) for x in parts)


def _less_affixes(lines: Mapping[int, str]) -> dict[int, str]:
    """Without what they all start or end with, such as a task's prefix or a language tag."""
    prefix = commonprefix(list(lines.values()))  # noqa: RUF071
    suffix = commonprefix([line[::-1] for line in lines.values()])[::-1]  # noqa: RUF071
    return {index: line.removeprefix(prefix).removesuffix(suffix) for index, line in lines.items()}


def _from_bytes(text: str) -> str:
    """`fairseq-interactive` prints a source as its tokens, which may be byte-level."""
    try:
        return text.translate(_TO_BYTES).encode("latin-1").decode()
    except UnicodeError:
        return text


def _is_within(line: str, text: str) -> bool:
    return all(part in text for part in line.split(_GAP))


def _fit(line: str, text: str) -> float:
    """The share of the line's runs of letters that the text holds."""
    runs = [line[at : at + _RUN] in text for at in range(max(len(line) - _RUN, 0) + 1)]
    return sum(runs) / len(runs)


def _is_part(line: str, text: str) -> bool:
    """Whether leaving out letters, as a vocabulary that lacks them does, gives the line."""
    letters = iter(text)
    return all(letter in letters for letter in line)
