"""What the question model reads beside the tokens: their place in the text, and their tags."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dorb_fairseq.corpora.answers import ANSWER_MARKERS, unmarked
from dorb_fairseq.corpora.tags import read_tags
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.vocabulary import Vocabulary
from dorb_fairseq.tasks.dataset import Batch

OUTSIDE, BEGINS, INSIDE = range(3)


@dataclass(frozen=True)
class TokenTags:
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
