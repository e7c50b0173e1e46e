"""Turns streams of examples into a prepared folder, in memory that does not grow with them.

Each split is spooled to disk. Then a vocabulary is learned, and each spool is encoded with it.
"""

import logging
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import staged_folder
from dorb_fairseq.limits import example_excess
from dorb_fairseq.prepared.examples import OFFSET, examples_path, from_line, offsets_path, to_line
from dorb_fairseq.prepared.manifest import FORMAT_VERSION, Manifest, SplitCounts, write_manifest
from dorb_fairseq.prepared.own_files import list_files, replace_own_files, require_replaceable
from dorb_fairseq.prepared.pieces import PieceVocabulary
from dorb_fairseq.prepared.prompts import PromptVocabulary
from dorb_fairseq.prepared.token_file import token_writer
from dorb_fairseq.prepared.vocabulary import RARE_WORDS, Vocabulary, cut
from dorb_fairseq.prepared.words import WordVocabulary

logger = logging.getLogger(__name__)

SAMPLE_CHARACTERS_A_PIECE = 600
_LONGEST_SAMPLE = 1_000  # characters; SentencePiece skips texts over 4,192 bytes
_SHOWN_CHARACTERS = 60

T = TypeVar("T")
_Item = tuple[list[int], list[int]]  # a source's tokens, and a target's


@dataclass(frozen=True)
class Settings:
    """How a format wants its examples prepared."""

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


@dataclass
class Spool:
    """A split on disk, to be read again without parsing or decompressing the corpus."""

    path: Path
    inputs: int = 0
    has_references: bool = False

    def __len__(self) -> int:
        return self.inputs

    def __iter__(self) -> Iterator[Example]:
        with self.path.open("rb") as file:
            yield from map(from_line, file)


def build_folder(
    splits: Mapping[str, Iterable[Example | Dropped]],
    out: Path,
    settings: Settings,
    overwrite: bool = False,
    inputs: Sequence[Path] = (),
) -> Manifest:
    """Writes the splits, which must include `train`. Only training inputs are ever filtered.

    `inputs` are the files that the splits are read from, which must outlast `overwrite`.
    """
    langs = (settings.source_lang, settings.target_lang)
    counts = {split: SplitCounts() for split in splits}
    check = partial(require_replaceable, overwrite=overwrite, inputs=inputs)
    with staged_folder(out, check, replace_own_files) as folder:
        # All input is read before the slow steps, small splits first, so bad input fails early.
        spools = {
            name: write_spool(splits[name], folder, name, counts[name], settings.needs_references)
            for name in sorted(splits, key=lambda name: name == "train")
        }
        vocabulary = settings.vocabulary
        if isinstance(vocabulary, str):
            vocabulary = _learn_vocabulary(spools["train"], settings)
        vocabulary.save(folder, langs)
        version = FORMAT_VERSION if isinstance(vocabulary, PromptVocabulary) else 1
        for split in splits:
            if _write_split(spools[split], folder, split, counts[split], vocabulary, settings):
                version = FORMAT_VERSION
            spools[split].path.unlink()
        options = {**settings.options, **({"cut_at": settings.max_length} if settings.cuts else {})}
        manifest = Manifest(settings.task, *langs, counts, vocabulary.kind, options)
        manifest = replace(manifest, keeps_spacing=True, format_version=version)
        write_manifest(folder, manifest)
        settings.add_files(folder)  # which may read the manifest
        manifest = replace(manifest, files=list_files(folder))
        write_manifest(folder, manifest)
    return manifest


def _learn_vocabulary(spool: Spool, settings: Settings) -> Vocabulary:
    def texts() -> Iterator[str]:
        for example in _progress(spool, "learning the vocabulary"):
            if settings.source_is_text:
                yield example.source
            yield from map(settings.target, example.references)

    size = settings.vocab_size
    if settings.vocabulary == WordVocabulary.kind:
        return WordVocabulary.train(texts(), size, settings.markers)
    # SentencePiece holds all that it is given, so it gets a seeded sample.
    total = sum(min(len(text), _LONGEST_SAMPLE) for text in texts())
    draw, budget = random.Random(0).random, SAMPLE_CHARACTERS_A_PIECE * size
    sample = [text[:_LONGEST_SAMPLE] for text in texts() if draw() * total < budget]
    return PieceVocabulary.train(sample, size, settings.markers)


def write_spool(
    examples: Iterable[Example | Dropped],
    folder: Path,
    split: str,
    counts: SplitCounts,
    needs_references: bool,
) -> Spool:
    spool = Spool(folder / f"{split}.spool")
    with spool.path.open("wb") as file:
        for example in _progress(examples, f"reading {split}"):
            if isinstance(example, Dropped):
                counts.drop(example.reason)
            elif split == "train" and not example.source:
                counts.drop("empty source")
            elif split == "train" and needs_references and not example.references:
                counts.drop("no reference")
            elif excess := example_excess(example):
                if split != "train":
                    # Quote it, since its position here may differ from that in the user's files.
                    start = example.source[:_SHOWN_CHARACTERS]
                    raise DorbError(f"the {split} input that starts {start!r} {excess}")
                counts.drop("over a size limit")
            else:
                file.write(to_line(example))
                spool.inputs += 1
                spool.has_references |= bool(example.references)
    if split != "test" and needs_references and not spool.has_references:
        raise DorbError(f"the {split} split holds no input with a reference")
    if not spool.inputs:
        raise DorbError(f"the {split} split holds no input")
    return spool


def _progress(inputs: Iterable[T], step: str) -> Iterable[T]:
    # Bars show only on a terminal, so a script's stderr holds just the messages.
    return tqdm(inputs, desc=step, unit=" inputs", leave=False, disable=None)


def _write_split(
    spool: Spool,
    folder: Path,
    split: str,
    counts: SplitCounts,
    vocabulary: Vocabulary,
    settings: Settings,
) -> bool:
    """Returns whether its tokens encode any white space but single spaces between words."""
    encoder = _Encoder(vocabulary, settings, split)
    too_long = f"over {settings.max_length} tokens"
    cutters = (vocabulary.cut_source, cut)
    kept_despite: Counter[str] = Counter()
    prefix = f"{split}.{settings.source_lang}-{settings.target_lang}"
    # fairseq trains on pairs only, so sources without references get empty targets.
    has_targets = spool.has_references or split != "test"
    langs = [settings.source_lang, settings.target_lang][: 2 if has_targets else 1]
    with ExitStack() as stack:
        lines = stack.enter_context(examples_path(folder, split).open("wb"))
        offsets = stack.enter_context(offsets_path(folder, split).open("wb"))
        sides = [
            stack.enter_context(token_writer(folder / f"{prefix}.{lang}", len(vocabulary)))
            for lang in langs
        ]
        offset = 0
        for example in _progress(spool, f"encoding {split}"):
            items, lost = encoder.encode(example)
            if settings.cuts:
                _count_cuts(counts, items, settings.max_length)
            elif any(len(ids) > settings.max_length for item in items for ids in item):
                if split == "train":
                    counts.drop(too_long)
                    continue
                kept_despite[f"a text of {too_long}"] += 1
            if not example.source:
                kept_despite["an empty source"] += 1
            if spool.has_references and not example.references:
                kept_despite["no reference"] += 1
            for item in items:
                offsets.write(OFFSET.pack(offset))
                for append, shorten, ids in zip(sides, cutters, item, strict=False):
                    append(shorten(ids, settings.max_length) if settings.cuts else ids)
            offset += lines.write(to_line(example))
            counts.inputs += 1
            counts.references += len(example.references)
            for character in sorted(lost):
                counts.lost_characters[character] = counts.lost_characters.get(character, 0) + 1
    if not counts.inputs:
        raise DorbError(f"every input of --{split} has {too_long}: raise --max-length")
    for fault, count in kept_despite.items():
        logger.warning("%s: kept %d of its inputs despite %s", split, count, fault)
    return encoder.has_spelled_spacing


@dataclass
class _Encoder:
    vocabulary: Vocabulary
    settings: Settings
    split: str
    has_spelled_spacing: bool = False

    def encode(self, example: Example) -> tuple[list[_Item], set[str]]:
        """An input's items, and what its source and references lose as tokens."""
        vocabulary, settings = self.vocabulary, self.settings
        if not settings.source_is_text:
            example = replace(example, source="")
        # In training each reference is an item, whose source may depend on it (WebNLG's order).
        texts = [example.source]
        if self.split == "train" and example.references:
            texts = [settings.training_source(example, x) for x in example.references]
        sources, targets, lost = {}, [], set()
        for text in dict.fromkeys(texts):
            sources[text] = ids = vocabulary.input_ids(text, example)
            read = vocabulary.with_prefix(text)
            lost |= self._note(read, vocabulary.lost_in_source(read, ids, example.source))
        for text in map(settings.target, example.references or [""]):
            targets.append(ids := vocabulary.ids(text, example.source))
            lost |= self._note(text, vocabulary.lost_characters(text, ids, example.source))
        return [(sources[x], target) for x, target in zip(texts, targets, strict=False)], lost

    def _note(self, text: str, lost: set[str]) -> set[str]:
        if not self.has_spelled_spacing and lost <= {RARE_WORDS}:
            self.has_spelled_spacing = text != self.vocabulary.flattened(text)
        return lost


def _count_cuts(counts: SplitCounts, items: list[_Item], limit: int) -> None:
    sources, targets = zip(*items, strict=True)
    for side, sequences in (("sources", sources[:1]), ("targets", targets)):
        tally = counts.cut.setdefault(side, {"texts": 0, "tokens": 0, "of_tokens": 0})
        for length in map(len, sequences):
            tally["texts"] += length > limit
            tally["tokens"] += max(length - limit, 0)
            tally["of_tokens"] += length
