"""Turns streams of examples into a prepared folder, in memory that does not grow with them."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.encoding import write_split
from dorb_fairseq.prepared.manifest import FORMAT_VERSION, Manifest, SplitCounts, write_manifest
from dorb_fairseq.prepared.own_files import list_files, replace_own_files, require_replaceable
from dorb_fairseq.prepared.pieces import PieceVocabulary
from dorb_fairseq.prepared.settings import Settings
from dorb_fairseq.prepared.spool import Spool, progress, write_spool
from dorb_fairseq.prepared.staging import staged_folder
from dorb_fairseq.prepared.vocabulary import Vocabulary
from dorb_fairseq.prepared.words import WordVocabulary

SAMPLE_CHARACTERS_A_PIECE = 600
_LONGEST_SAMPLE = 1_000  # characters; SentencePiece skips texts over 4,192 bytes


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
        version = 1
        for split in splits:
            if write_split(spools[split], folder, split, counts[split], vocabulary, settings):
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
