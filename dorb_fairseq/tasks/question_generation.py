"""The `question_generation` task, and the token tags that its batches carry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from fairseq.tasks import register_task
from torch import Tensor

from dorb_fairseq.corpora.questions import (
    ANSWER_MARKERS,
    Tagger,
    parse_question_line,
    read_tags,
    unmarked,
)
from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.vocabulary import Vocabulary
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import QuestionGenerationConfig

OUTSIDE, BEGINS, INSIDE = range(3)  # a token's place in the answer


@register_task("question_generation", dataclass=QuestionGenerationConfig)
class QuestionGenerationTask(PreparedTask):
    """Questions from a paragraph and an answer, from a folder made by `dorb prepare squad`."""

    name = "question_generation"
    _needs_spacy = False

    def supply_tags(self, from_spacy: bool) -> None:
        """A model calls this to have each batch carry its text and its tokens' tags."""
        if self.cfg.truncate_source:
            raise DorbError("--truncate-source could cut off the answer: prepare with --max-words")
        if from_spacy and not self.manifest.options["spacy_model"]:
            raise DorbError(
                f"{self.folder} has no part-of-speech or entity tags: prepare it with "
                "--spacy-model en_core_web_sm, or train with --pos-embed-dim 0 --ner-embed-dim 0"
            )
        self._needs_spacy |= from_spacy
        self.more_inputs = TokenTags(self.vocabulary, self.src_dict.pad(), self._needs_spacy)

    def read_typed(self, line: str) -> Example:
        """A line is a paragraph with `<answer>` and `</answer>` around the answer."""
        example = parse_question_line(line, self.manifest.options["max_words"])
        (tagged,) = self._tagger.tag([example]) if self._needs_spacy else [example]
        assert isinstance(tagged, Example)
        return tagged

    @cached_property
    def _tagger(self) -> Tagger:
        return Tagger(self.manifest.options["spacy_model"])


@dataclass(frozen=True)
class TokenTags:
    """What the question model reads beside the tokens: their spans in the text, and their tags."""

    vocabulary: Vocabulary
    pad: int
    from_spacy: bool

    def __call__(self, batch: Batch) -> dict[str, Any]:
        is_real = batch["net_input"]["src_tokens"] != self.pad  # [B, S]
        rows = [self._describe(example) for example in batch["examples"]]
        inputs: dict[str, Any] = {"src_text": [unmarked(e.source) for e in batch["examples"]]}
        for name in rows[0]:
            values = torch.cat([row[name] for row in rows])
            inputs[name] = values.new_zeros(*is_real.shape, *values.shape[1:])
            inputs[name][is_real] = values
        return inputs

    def _describe(self, example: Example) -> dict[str, Tensor]:
        """An entry for each token. The markers and EOS have no tag."""
        source, text = example.source, unmarked(example.source)
        spans = torch.tensor([*self.vocabulary.spans(source), (0, 0)])
        is_text = torch.tensor([bool(text[start:end].strip()) for start, end in spans.tolist()])
        first = spans[:, 0].contiguous()

        opening, closing = map(source.index, ANSWER_MARKERS)
        in_answer = is_text & (opening < first) & (first < closing)
        answer = torch.where(in_answer.cumsum(0) == 1, BEGINS, INSIDE).where(in_answer, OUTSIDE)
        described = {"src_spans": spans, "src_answer": answer}
        if self.from_spacy:
            starts, pos, entities = map(torch.tensor, read_tags(example))
            holder = torch.searchsorted(starts, first, right=True) - 1
            described |= {"src_pos": pos[holder] * is_text, "src_ner": entities[holder] * is_text}
        return described
