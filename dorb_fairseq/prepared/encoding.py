"""Writes one split: its token files, its raw text, and the count of what was lost on the way."""

import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.examples import OFFSET, examples_path, offsets_path, to_line
from dorb_fairseq.prepared.losses import RARE_WORDS
from dorb_fairseq.prepared.manifest import SplitCounts
from dorb_fairseq.prepared.settings import Settings
from dorb_fairseq.prepared.spool import Spool, progress
from dorb_fairseq.prepared.token_file import token_writer
from dorb_fairseq.prepared.vocabulary import Vocabulary, cut

logger = logging.getLogger(__name__)

_Item = tuple[list[int], list[int]]  # a source's tokens, and a target's


def write_split(
    spool: Spool,
    folder: Path,
    split: str,
    counts: SplitCounts,
    vocabulary: Vocabulary,
    settings: Settings,
) -> bool:
    """Returns whether any of its tokens spell more spacing than a space between words."""
    encoder = _Encoder(vocabulary, settings, split)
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
        offset = 0
        for example in progress(spool, f"encoding {split}"):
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
                for append, ids in zip(sides, item, strict=False):
                    append(cut(ids, settings.max_length) if settings.cuts else ids)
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
        # Only in training is each reference an item, and may its source depend on it.
        texts = [example.source]
        if self.split == "train" and example.references:
            texts = [settings.training_source(example, x) for x in example.references]
        sources, targets, lost = {}, [], set()
        for text in dict.fromkeys(texts):
            sources[text] = ids = vocabulary.source_ids(text, example.source)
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
