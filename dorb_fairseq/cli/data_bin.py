"""Reads a split of `fairseq-preprocess`'s folder as text, joining pieces as rewards do."""

import logging
import re
import struct
from collections.abc import Mapping
from pathlib import Path

from fairseq.data import Dictionary, data_utils

from dorb_fairseq.errors import DorbError
from dorb_fairseq.evaluation.generate_log import Outputs
from dorb_fairseq.evaluation.references import all_referenced
from dorb_fairseq.example import Example
from dorb_fairseq.files import read_lines
from dorb_fairseq.prepared.vocabulary import dictionary_path
from dorb_fairseq.tasks.detokenizer import (
    SENTENCEPIECE,
    SUBWORD_NMT,
    UNKNOWN,
    build_detokenizer,
    find_style,
    real_symbols,
)
from dorb_fairseq.text.languages import language_of

logger = logging.getLogger(__name__)

_FILE = re.compile(r"(?P<split>.+)\.(?P<pair>[^.]+-[^.]+)\.(?P<side>[^.]+)")
_LANGUAGE = re.compile(r"(?!src|tgt|trg)[a-z]{2,3}([-_]\w+)*", re.IGNORECASE)
_NO_PIECE = re.compile(r"<<unk>>|madeupword\d+")
_ADVICE = "give the raw references as --ref"


class DataBin:
    def __init__(self, folder: Path, split: str, lang: str | None, pair: str | None) -> None:
        """`pair`, or else `lang` as its target, chooses among the folder's directions."""
        source, target = _choose(_directions(folder, split), lang, pair, folder)
        self.lang = lang or _language(target)
        self._source, self._target = _Side(source, _language(source)), _Side(target, self.lang)
        sources, targets = self._source.read(), self._target.read()
        if len(sources) != len(targets):
            raise DorbError(f"{source} has {len(sources):,} texts, and {target} {len(targets):,}")
        examples = (Example(x, [y] if y else []) for x, y in zip(sources, targets, strict=True))
        self.examples = all_referenced(examples, str(target))
        # Nothing in the folder shows whether the text was normalised or lower-cased before.
        logger.warning(
            "the references are decoded from %s, and keep any changes of its preprocessing "
            "(tokens, case, rare characters): for a score to publish, %s",
            *(target, _ADVICE),
        )

    def join(self, outputs: Outputs) -> Outputs:
        texts, sources, targets = outputs
        return Outputs(
            self._target.join(texts), self._source.join(sources), self._target.join(targets)
        )


class _Side:
    """One language's file, whose path lacks the `.idx` and `.bin`."""

    def __init__(self, path: Path, lang: str) -> None:
        self._path, dictionary = path, dictionary_path(path.parent, path.suffix[1:])
        try:
            self._dictionary = Dictionary.load(str(dictionary))
        except Exception as error:  # fairseq raises a bare one for a wrong encoding
            raise DorbError(f"{dictionary} cannot be read: {error}") from error
        try:
            self._detokenize = build_detokenizer(self._dictionary, None, None, language_of(lang))
        except DorbError as error:  # its message suggests flags of training
            raise DorbError(f"{dictionary} holds numeric ids, not text: {_ADVICE}") from error
        self._style = find_style(real_symbols(self._dictionary))

    def read(self) -> list[str]:
        if self._path.is_file():  # --dataset-impl raw keeps even the words outside the dictionary
            return [self._detokenize(" ".join(line.split())) for line in read_lines(self._path)]
        symbols = self._dictionary.symbols
        try:
            data = data_utils.load_indexed_dataset(str(self._path))
            if data.supports_prefetch:  # the format of --dataset-impl lazy and cached
                data.prefetch(range(len(data)))
            rows = [[symbols[token] for token in data[i].tolist()[:-1]] for i in range(len(data))]
        except (AssertionError, AttributeError, IndexError, ValueError, struct.error) as error:
            raise DorbError(f"{self._path}.bin is damaged, or of another dictionary") from error
        return [self._detokenize(" ".join(row)) for row in rows]

    def join(self, lines: Mapping[int, str]) -> dict[int, str]:
        """Detokenises a log's lines, skipping the step that --post-process may have done."""
        lines = {index: _NO_PIECE.sub(UNKNOWN, line) for index, line in lines.items()}
        steps = self._detokenize.steps
        for step in steps[1:] if self._is_joined(" ".join(lines.values())) else steps:
            lines = {index: step(line) for index, line in lines.items()}
        return {index: line.strip() for index, line in lines.items()}

    def _is_joined(self, text: str) -> bool:
        """Whether pieces are joined already. Joining them again would remove the real spaces."""
        if self._style in (None, SUBWORD_NMT):
            return False
        known = [word in self._dictionary for word in text.split()]
        return sum(known) <= 0.9 * len(known) or (self._style is SENTENCEPIECE and "▁" not in text)


def _directions(folder: Path, split: str) -> dict[str, tuple[Path, Path, bool]]:
    """By pair: the source's and the target's path, and whether the files are named that way."""
    names = {path.name.removesuffix(".idx") for path in folder.iterdir() if path.suffix != ".bin"}
    files = [found for found in map(_FILE.fullmatch, sorted(names)) if found]
    files = [f for f in files if f"-{f['side']}-" in f"-{f['pair']}-"]  # not the alignments
    directions = {}
    for file in (file for file in files if file["split"] == split):
        source, pair = file["side"], file["pair"]
        is_forward = pair.startswith(f"{source}-")
        target = pair.removeprefix(f"{source}-") if is_forward else pair.removesuffix(f"-{source}")
        other = f"{split}.{pair}.{target}"
        if is_forward or f"{source}-{target}" not in directions:
            directions[f"{source}-{target}"] = (folder / file[0], folder / other, is_forward)
    if not directions:
        splits = ", ".join(sorted({file["split"] for file in files})) or "files without a pair"
        raise DorbError(f"{folder} has no split {split!r}, only {splits}")
    return directions


def _choose(
    directions: Mapping[str, tuple[Path, Path, bool]], lang: str | None, pair: str | None, at: Path
) -> tuple[Path, Path]:
    """fairseq translates a pair's files in either direction."""
    found = [direction for name, direction in directions.items() if pair in (None, name)]
    if lang:
        found = [d for d in found if language_of(d[1].suffix[1:]) == language_of(lang)] or found
    found = [direction for direction in found if direction[2]] or found
    if len(found) != 1:
        raise DorbError(f"choose a direction of {at} with --lang-pair: {', '.join(directions)}")
    source, target, _ = found[0]
    if not (target.exists() or Path(f"{target}.idx").exists()):
        raise DorbError(f"{source} has no target side: {_ADVICE}")
    return source, target


def _language(path: Path) -> str:
    """Sides are often called `source` and `target`."""
    return path.suffix[1:] if _LANGUAGE.fullmatch(path.suffix[1:]) else "en"
