"""Turns streams of examples into a prepared folder, in memory that does not grow with them."""

import logging
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.examples import OFFSET, examples_path, offsets_path, to_line
from dorb_fairseq.prepared.manifest import Manifest, SplitCounts, write_manifest
from dorb_fairseq.prepared.pieces import PieceVocabulary
from dorb_fairseq.prepared.spool import Spool, progress, write_spool
from dorb_fairseq.prepared.staging import staged_folder
from dorb_fairseq.prepared.token_file import token_writer
from dorb_fairseq.prepared.vocabulary import UNK, Vocabulary
from dorb_fairseq.prepared.words import WordVocabulary

logger = logging.getLogger(__name__)

SAMPLE_CHARACTERS_A_PIECE = 600
_LONGEST_SAMPLE = 1_000  # characters; SentencePiece skips texts over 4,192 bytes


@dataclass(frozen=True)
class Settings:
    task: str
    source_lang: str
    target_lang: str
    vocab_size: int
    max_length: int
    markers: Sequence[str] = ()
    sentencepiece_model: Path | None = None
    vocabulary: str = PieceVocabulary.kind
    options: Mapping[str, Any] = field(default_factory=dict)  # for the manifest
    attachments: Mapping[str, Path] = field(default_factory=dict)  # files to copy in, by new name
    # What the model reads when it learns one reference, and what it is to write for a reference.
    training_source: Callable[[Example, str], str] = lambda example, reference: example.source
    target: Callable[[str], str] = lambda reference: reference
    source_is_text: bool = True  # if it only names the input, its tokens are just EOS
    needs_references: bool = True  # or else sources alone are trained on
    cuts: bool = False  # cut a text at `max_length`, and do not drop its input
    add_files: Callable[[Path], None] = lambda folder: None  # given the otherwise finished folder


def build_folder(
    splits: Mapping[str, Iterable[Example | Dropped]],
    out: Path,
    settings: Settings,
    overwrite: bool = False,
) -> Manifest:
    """Writes the splits, which must include `train`. Only training inputs are ever filtered."""
    langs = (settings.source_lang, settings.target_lang)
    counts_by_split = {split: SplitCounts() for split in splits}
    manifest = Manifest(
        settings.task, *langs, counts_by_split, settings.vocabulary, dict(settings.options)
    )
    model = settings.sentencepiece_model
    vocabulary: Vocabulary | None = PieceVocabulary.load(model) if model else None
    with staged_folder(out, overwrite) as folder:
        # All input is read before the slow steps, small splits first, so bad input fails early.
        spools = {
            split: write_spool(splits[split], folder, split, manifest.splits[split])
            for split in sorted(splits, key=lambda split: split == "train")
        }
        if vocabulary is None:
            vocabulary = _learn_vocabulary(spools["train"], settings)
        vocabulary.save(folder, langs)
        for name, path in settings.attachments.items():
            shutil.copyfile(path, folder / name)
        for split, counts in manifest.splits.items():
            _write_split(spools[split], folder, split, counts, vocabulary, settings)
            spools[split].path.unlink()
        write_manifest(folder, manifest)
        settings.add_files(folder)
    return manifest


def _learn_vocabulary(spool: Spool, settings: Settings) -> Vocabulary:
    def texts() -> Iterator[str]:
        for example in progress(spool, "learning the vocabulary"):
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


def _write_split(
    spool: Spool,
    folder: Path,
    split: str,
    counts: SplitCounts,
    vocabulary: Vocabulary,
    settings: Settings,
) -> None:
    too_long = f"over {settings.max_length} tokens"
    kept_despite: Counter[str] = Counter()
    prefix = f"{split}.{settings.source_lang}-{settings.target_lang}"
    langs = [settings.source_lang, settings.target_lang][: 2 if spool.has_references else 1]
    with ExitStack() as stack:
        lines = stack.enter_context(examples_path(folder, split).open("wb"))
        offsets = stack.enter_context(offsets_path(folder, split).open("wb"))
        sides = [
            stack.enter_context(token_writer(folder / f"{prefix}.{lang}", len(vocabulary)))
            for lang in langs
        ]
        for example in progress(spool, f"encoding {split}"):
            read = example if settings.source_is_text else replace(example, source="")
            items = [
                [vocabulary.ids(text, read.source) for text in texts]
                for texts in _item_texts(read, split, settings)
            ]
            sequences = [ids for item in items for ids in item]
            if max(map(len, sequences)) > settings.max_length:
                if split == "train":
                    counts.drop(too_long)
                    continue
                kept_despite[f"a text of {too_long}"] += 1
            if isinstance(vocabulary, PieceVocabulary) and any(UNK in ids for ids in sequences):
                kept_despite["characters that the SentencePiece model lacks"] += 1
            if not example.source:
                kept_despite["an empty source"] += 1
            if spool.has_references and not example.references:
                kept_despite["no reference"] += 1
            for item in items:
                offsets.write(OFFSET.pack(lines.tell()))
                for append, ids in zip(sides, item, strict=False):
                    append(ids)
            lines.write(to_line(example))
            counts.inputs += 1
            counts.references += len(example.references)
    if not counts.inputs:
        raise DorbError(f"every input of --{split} has {too_long}: raise --max-length")
    for fault, count in kept_despite.items():
        logger.warning("%s: kept %d of its inputs despite %s", split, count, fault)


def _item_texts(example: Example, split: str, settings: Settings) -> list[tuple[str, str]]:
    """The source and target of each item. Only in training may a source depend on a reference."""
    if split == "train":
        return [
            (settings.training_source(example, reference), settings.target(reference))
            for reference in example.references
        ]
    return [(example.source, settings.target(next(iter(example.references), "")))]
