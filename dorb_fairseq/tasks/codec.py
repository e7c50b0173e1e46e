"""Reads any task's batches: as a policy to sample from, and as text to reward."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.decoding.codec import Batch, TextCodec
from dorb_fairseq.decoding.rules import OutputRules
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import TARGET_LANG, Example
from dorb_fairseq.prepared.examples import read_examples
from dorb_fairseq.tasks import speech  # noqa: F401
from dorb_fairseq.tasks.detokenizer import (
    UNKNOWN,
    RowReader,
    Spelling,
    build_detokenizer,
    printed_pieces,
)
from dorb_fairseq.tasks.languages import Languages, Pair
from dorb_fairseq.text.scripts import UNKNOWN_IN_REFERENCE

logger = logging.getLogger(__name__)

_INPUTS_A_LANGUAGE = 200  # enough to tell its script


def build_codec(task: Any, bpe_cfg: Any, tokenizer_cfg: Any, reward_lang: str | None) -> TextCodec:
    return TaskCodec(task, bpe_cfg, tokenizer_cfg, reward_lang)


class TaskCodec:
    def __init__(
        self, task: Any, bpe_cfg: Any, tokenizer_cfg: Any, reward_lang: str | None
    ) -> None:
        self._task = task
        self.dictionary = task.target_dictionary
        self._task_flags = task.args if task.cfg is None else task.cfg  # older tasks have `args`
        if getattr(self._task_flags, "left_pad_target", False) in (True, "True"):
            logger.info("--left-pad-target is turned off: sampling pads targets on the right")
            self._task_flags.left_pad_target = False  # no data has been loaded yet
        self.languages = Languages(task, self._task_flags, reward_lang)
        self.lang = self.languages.usual.target
        self.target_langs = self.languages.targets
        self.unkpen: float = getattr(task, "unkpen", 0)
        self.has_references: bool = getattr(task, "has_references", True)
        self._bpe = task.build_bpe(bpe_cfg)
        self._tokenizer = task.build_tokenizer(tokenizer_cfg)
        self.detokenize = build_detokenizer(self.dictionary, self._bpe, self._tokenizer, self.lang)

        tags = self.languages.tags
        controls = [self.dictionary.index(tag) for tag in tags if tag in self.dictionary]
        controls += getattr(task, "opening_tokens", ())
        self._controls = torch.tensor([self.dictionary.bos(), *controls])
        self._target_pieces = printed_pieces(self.dictionary, tags)
        self._spell = Spelling(self._target_pieces)
        self._read = RowReader(self.detokenize, self._target_pieces)
        self._fill_slots = getattr(task, "fill_slots", lambda pieces, example: pieces)
        self._as_lines = getattr(task, "as_lines", str)

    def rules(self, batch: Batch, limits: Tensor, given: Tensor | int = 0) -> OutputRules:
        net_input, references = batch["net_input"], batch.get("target")
        if references is None or "prev_output_tokens" not in net_input:
            raise DorbError("this criterion needs an autoregressive task with target sentences")
        return OutputRules.from_references(
            start=net_input["prev_output_tokens"][:, 0],
            references=references,
            limits=limits,
            pad=self.dictionary.pad(),
            controls=self._controls.to(references.device),
            given=given,
        )

    def examples(self, batch: Batch) -> Sequence[Example]:
        """Our own tasks supply raw text and every reference. Stock data is decoded."""
        if "examples" in batch:
            return self.languages.relabel(batch["examples"])
        pairs = self.languages.of_rows(batch)
        sources = [""] * len(pairs)
        if not _is_speech(batch):
            tokens = batch["net_input"]["src_tokens"]
            sources = self._read_sources(tokens, [pair.source for pair in pairs])
        return self._decoded(sources, batch["target"], pairs)

    def pieces(self, tokens: Tensor) -> list[str]:
        """Rows of target tokens as space-separated pieces."""
        return self._spell(tokens)

    def texts(self, tokens: Tensor, examples: Sequence[Example]) -> list[str]:
        """Outputs as plain text, each with any words that it copied from its example's source."""
        if not hasattr(self._task, "fill_slots"):
            languages = (example.lang or self.lang for example in examples)  # only Moses asks
            return list(map(self._as_lines, self._read(tokens, languages)))
        rows = zip(self.pieces(tokens), examples, strict=True)
        return [self._as_lines(self.detokenize(self._fill_slots(*row))) for row in rows]

    @cached_property
    def readable_pieces(self) -> list[str]:
        """The target dictionary's pieces, with numeric ids spelled out as SentencePiece would."""
        pieces = self._target_pieces
        if hasattr(self._bpe, "readable"):  # a pretrained tokenizer may spell text in bytes
            return list(map(self._bpe.readable, pieces))
        if self._bpe is None or not all(p.isdigit() for p in pieces if p not in ("", UNKNOWN)):
            return pieces
        return [self._bpe.decode(piece).replace(" ", "▁") for piece in pieces]

    def display_pieces(self, tokens: Tensor, example: Example) -> list[str]:
        """One output's tokens [T], each with any space that comes before it."""
        pieces = [self._fill_slots(self.readable_pieces[t], example) for t in tokens.tolist()]
        pieces = pieces[: int((tokens != self.dictionary.pad()).sum()) - 1]
        if any(piece.startswith("▁") for piece in self.readable_pieces):
            shown = [piece.replace("▁", " ") for piece in pieces]
        else:
            shown = [
                ("" if before.endswith("@@") else " ") + piece.removesuffix("@@")
                for before, piece in zip(["@@", *pieces], pieces, strict=False)
            ]
        return [*shown, "</s>"]

    def references(self, split: str) -> Iterable[Sequence[str] | Example]:
        """Each input's references, streamed. One with a language of its own comes whole."""
        if hasattr(self._task, "references"):
            inputs = self._task.references(split)
            return (self.languages.relabel([x])[0] if isinstance(x, Example) else x for x in inputs)
        self._task.load_dataset(split)
        dataset = self._task.datasets.pop(split)  # some tasks cannot load a split that they hold
        items = (dataset.collater([dataset[index]]) for index in range(len(dataset)))
        examples = (self._decoded([""], x["target"], self.languages.of_rows(x))[0] for x in items)
        return (example if example.lang else example.references for example in examples)

    def in_other_languages(self, split: str, known: Sequence[Example]) -> list[Example]:
        """A table's first inputs in each language that the `known` ones lack."""
        folder = getattr(self._task, "folder", None)
        if folder is None or TARGET_LANG not in next(read_examples(folder, split)).extras:
            return []
        found: dict[str | None, list[Example]] = {}
        for example in read_examples(folder, split):
            if len(own := found.setdefault(example.lang, [])) < _INPUTS_A_LANGUAGE:
                own.append(example)
        seen = {example.lang for example in known}
        examples = self.languages.relabel([example for own in found.values() for example in own])
        return [example for example in examples if example.lang not in seen]

    def length_limits(self, batch: Batch, a: float, b: int) -> Tensor:
        """[B]. A task may set one limit, where a source's length tells nothing of the output's."""
        lengths = (batch["target"] != self.dictionary.pad()).sum(1)
        if limit := getattr(self._task, "max_output_length", None):
            return torch.full_like(lengths, limit)
        if not _is_speech(batch):
            lengths = lengths.maximum(batch["net_input"]["src_lengths"])
        return (a * lengths + b).long()

    def _decoded(self, sources: list[str], targets: Tensor, pairs: list[Pair]) -> list[Example]:
        languages = [pair.target for pair in pairs]
        return [
            Example(x, [y.replace(UNKNOWN, UNKNOWN_IN_REFERENCE)], self.languages.extras(lang))
            for x, y, lang in zip(sources, self._read(targets, languages), languages, strict=True)
        ]

    @cached_property
    def _read_sources(self) -> RowReader:
        dictionary = self._task.source_dictionary
        if dictionary == self.dictionary:
            return self._read
        lang = self.languages.usual.source
        detokenizer = build_detokenizer(dictionary, self._bpe, self._tokenizer, lang)
        return RowReader(detokenizer, printed_pieces(dictionary, self.languages.tags))


def _is_speech(batch: Batch) -> bool:
    """Its sources are frames: they spell no text, and are far more than an output's tokens."""
    return batch["net_input"]["src_tokens"].is_floating_point()
