"""The two `TextCodec`s: one for our tasks over a prepared folder, and one for any other."""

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
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.detokenizer import (
    UNKNOWN,
    RowReader,
    Spelling,
    build_detokenizer,
    printed_pieces,
)
from dorb_fairseq.tasks.languages import Languages
from dorb_fairseq.tasks.stock import Pair, StockTask
from dorb_fairseq.text.scripts import UNKNOWN_IN_REFERENCE

logger = logging.getLogger(__name__)

_INPUTS_A_LANGUAGE = 200  # enough to tell its script
_LONGEST_TRANSCRIPT = 200  # in tokens, as fairseq-generate's --max-len-b


def build_codec(task: Any, bpe_cfg: Any, tokenizer_cfg: Any, reward_lang: str | None) -> TextCodec:
    flags = task.args if task.cfg is None else task.cfg  # older tasks have `args`
    if getattr(flags, "left_pad_target", False) in (True, "True"):
        logger.info("--left-pad-target is turned off: sampling pads targets on the right")
        flags.left_pad_target = False  # no data has been loaded yet
    if isinstance(task, PreparedTask):
        return PreparedCodec(task, reward_lang)
    return StockCodec(StockTask(task, flags, reward_lang), bpe_cfg, tokenizer_cfg)


class _Codec(TextCodec):
    def __init__(
        self, task: PreparedTask | StockTask, languages: Languages, controls: Sequence[int]
    ) -> None:
        """`controls` are the tokens besides BOS that are forced where a reference opens in them."""
        self._task, self._languages, self.dictionary = task, languages, task.target_dictionary
        self.lang, self.target_langs = languages.targets[0], languages.targets
        self._controls = torch.tensor([self.dictionary.bos(), *controls])

    def length_limits(self, batch: Batch, a: float, b: int) -> Tensor:
        lengths, targets = batch["net_input"]["src_lengths"], batch.get("target")
        if limit := self._task.max_output_length:
            return torch.full_like(lengths, limit)
        if targets is not None:
            written = (targets != self.dictionary.pad()).sum(1)
            lengths = written if _is_speech(batch) else written.maximum(lengths)
        elif _is_speech(batch):
            return torch.full_like(lengths, _LONGEST_TRANSCRIPT)
        return (a * lengths + b).long()

    def rules(self, batch: Batch, limits: Tensor, given: Tensor | int = 0) -> OutputRules:
        references, pad = batch.get("target"), self.dictionary.pad()
        if references is None and not torch.as_tensor(given).any():
            return OutputRules.from_form(self._task.output_form, limits, pad)
        if references is None or (previous := batch["net_input"].get("prev_output_tokens")) is None:
            raise DorbError("this criterion needs an autoregressive task with target sentences")
        controls = self._controls.to(references.device)
        return OutputRules.from_references(previous[:, 0], references, limits, pad, controls, given)

    def display_pieces(self, tokens: Tensor, example: Example) -> list[str]:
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

    def _fill_slots(self, pieces: str, example: Example) -> str:
        return pieces


class PreparedCodec(_Codec):
    """The folder supplies raw text with every reference, and its vocabulary spells outputs."""

    _task: PreparedTask

    def __init__(self, task: PreparedTask, reward_lang: str | None) -> None:
        super().__init__(task, Languages([task.cfg.target_lang], reward_lang), task.opening_tokens)
        self.has_references, self.unkpen = task.has_references, task.unkpen
        self._vocabulary, self._pieces = task.vocabulary, printed_pieces(self.dictionary, ())
        self._spell = Spelling(self._pieces)

    @cached_property
    def readable_pieces(self) -> list[str]:
        if isinstance(self._vocabulary, TokenizerVocabulary):  # which may spell text in bytes
            return list(map(self._vocabulary.readable, self._pieces))
        return self._pieces

    def examples(self, batch: Batch) -> Sequence[Example]:
        if "examples" in batch:
            return self._languages.relabel(batch["examples"])
        # `build_dataset_for_inference` was given tokens alone.
        texts = map(self._vocabulary.decode, self._spell(batch["net_input"]["src_tokens"]))
        prefix = self._vocabulary.with_prefix("")
        return [Example(text.strip().removeprefix(prefix).lstrip(), []) for text in texts]

    def texts(self, tokens: Tensor, examples: Sequence[Example]) -> list[str]:
        rows = (self._fill_slots(*row) for row in zip(self._spell(tokens), examples, strict=True))
        return [self._task.as_lines(self._vocabulary.decode(row)) for row in rows]

    def references(self, split: str) -> Iterable[Example]:
        return (self._languages.relabel([x])[0] for x in self._task.references(split))

    def in_other_languages(self, split: str, known: Sequence[Example]) -> list[Example]:
        if TARGET_LANG not in next(read_examples(self._task.folder, split)).extras:
            return []
        found: dict[str | None, list[Example]] = {}
        for example in read_examples(self._task.folder, split):
            if len(own := found.setdefault(example.lang, [])) < _INPUTS_A_LANGUAGE:
                own.append(example)
        seen = {example.lang for example in known}
        examples = self._languages.relabel([example for own in found.values() for example in own])
        return [example for example in examples if example.lang not in seen]

    def _fill_slots(self, pieces: str, example: Example) -> str:
        return self._vocabulary.fill_slots(pieces, example.source)


class StockCodec(_Codec):
    """Sources and references are decoded from their tokens, unless a batch has `examples`."""

    _task: StockTask
    has_references = True
    unkpen = 0.0

    def __init__(self, task: StockTask, bpe_cfg: Any, tokenizer_cfg: Any) -> None:
        super().__init__(task, task.languages, list(task.tag_tokens))
        self._bpe = task.wrapped.build_bpe(bpe_cfg)
        self._tokenizer = task.wrapped.build_tokenizer(tokenizer_cfg)
        self._read = self._reader(self.dictionary, self.lang)

    @cached_property
    def readable_pieces(self) -> list[str]:
        pieces = printed_pieces(self.dictionary, self._task.tags)
        if self._bpe is None or not all(p.isdigit() for p in pieces if p not in ("", UNKNOWN)):
            return pieces
        return [self._bpe.decode(piece).replace(" ", "▁") for piece in pieces]  # GPT-2's ids

    def examples(self, batch: Batch) -> Sequence[Example]:
        if "examples" in batch:
            return self._languages.relabel(batch["examples"])
        pairs = self._task.pairs(batch)
        sources = [""] * len(pairs)
        if not _is_speech(batch):
            tokens = batch["net_input"]["src_tokens"]
            sources = self._read_sources(tokens, [pair.source for pair in pairs])
        return self._decoded(sources, batch.get("target"), pairs)

    def texts(self, tokens: Tensor, examples: Sequence[Example]) -> list[str]:
        return self._read(tokens, (example.lang or self.lang for example in examples))

    def references(self, split: str) -> Iterable[Example]:
        rows = self._task.rows(split)
        return (self._decoded([""], row["target"], self._task.pairs(row))[0] for row in rows)

    def in_other_languages(self, split: str, known: Sequence[Example]) -> list[Example]:
        return []

    def _decoded(
        self, sources: list[str], targets: Tensor | None, pairs: list[Pair]
    ) -> list[Example]:
        langs = [pair.target for pair in pairs]
        references: list[list[str]] = [[] for _ in pairs]
        if targets is not None:
            texts = self._read(targets, langs)
            references = [[text.replace(UNKNOWN, UNKNOWN_IN_REFERENCE)] for text in texts]
        return list(map(Example, sources, references, map(self._languages.extras, langs)))

    @cached_property
    def _read_sources(self) -> RowReader:
        if (dictionary := self._task.wrapped.source_dictionary) == self.dictionary:
            return self._read
        return self._reader(dictionary, self._task.usual_pair.source)

    def _reader(self, dictionary: Any, lang: str) -> RowReader:
        detokenizer = build_detokenizer(dictionary, self._bpe, self._tokenizer, lang)
        return RowReader(detokenizer, printed_pieces(dictionary, self._task.tags))


def _is_speech(batch: Batch) -> bool:
    """Its sources are frames, which spell no text and far outnumber an output's tokens."""
    return batch["net_input"]["src_tokens"].is_floating_point()
