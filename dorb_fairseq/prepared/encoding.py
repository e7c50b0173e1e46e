"""Writes one split: its token files, its raw text, and the count of what was lost on the way."""

import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.examples import OFFSET, examples_path, offsets_path, to_line
from dorb_fairseq.prepared.manifest import SplitCounts
from dorb_fairseq.prepared.pieces import PieceVocabulary
from dorb_fairseq.prepared.settings import Settings
from dorb_fairseq.prepared.spool import Spool, progress
from dorb_fairseq.prepared.token_file import token_writer
from dorb_fairseq.prepared.vocabulary import UNK, Vocabulary, cut

logger = logging.getLogger(__name__)


def write_split(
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
        for example in progress(spool, f"encoding {split}"):
            read = example if settings.source_is_text else replace(example, source="")
            items = [
                (vocabulary.source_ids(source, read.source), vocabulary.ids(target, read.source))
                for source, target in _item_texts(read, split, settings)
            ]
            sequences = [ids for item in items for ids in item]
            if settings.cuts:
                _count_cuts(counts, items, settings.max_length)
            elif max(map(len, sequences)) > settings.max_length:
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
                    append(cut(ids, settings.max_length) if settings.cuts else ids)
            lines.write(to_line(example))
            counts.inputs += 1
            counts.references += len(example.references)
            lost = vocabulary.lost_characters(" ".join([example.source, *example.references]))
            for character in sorted(lost):
                counts.lost_characters[character] = counts.lost_characters.get(character, 0) + 1
    if not counts.inputs:
        raise DorbError(f"every input of --{split} has {too_long}: raise --max-length")
    for fault, count in kept_despite.items():
        logger.warning("%s: kept %d of its inputs despite %s", split, count, fault)


def _item_texts(example: Example, split: str, settings: Settings) -> list[tuple[str, str]]:
    """The source and target of each item. Only in training may a source depend on a reference."""
    if split == "train" and example.references:
        return [
            (settings.training_source(example, reference), settings.target(reference))
            for reference in example.references
        ]
    return [(example.source, settings.target(next(iter(example.references), "")))]


def _count_cuts(counts: SplitCounts, items: list[tuple[list[int], list[int]]], limit: int) -> None:
    sources, targets = zip(*items, strict=True)
    for side, sequences in (("sources", sources[:1]), ("targets", targets)):
        tally = counts.cut.setdefault(side, {"texts": 0, "tokens": 0, "of_tokens": 0})
        for length in map(len, sequences):
            tally["texts"] += length > limit
            tally["tokens"] += max(length - limit, 0)
            tally["of_tokens"] += length
