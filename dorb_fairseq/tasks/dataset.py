"""Batches that carry their raw text, for rewards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fairseq.data import BaseWrapperDataset, FairseqDataset

from dorb_fairseq.decoding.codec import Batch
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.examples import ItemExamples

MoreInputs = Callable[[Batch], dict[str, Any]]  # what a model reads beside the tokens


class ExampleDataset(BaseWrapperDataset):
    """Adds `examples` to each batch: the `Example` of every row, with all its references."""

    def __init__(
        self,
        dataset: FairseqDataset,
        examples: ItemExamples | Sequence[Example],
        more_inputs: MoreInputs | None = None,
        has_references: bool = True,
    ) -> None:
        super().__init__(dataset)
        self.examples = examples
        self._more_inputs, self._has_references = more_inputs, has_references

    def collater(self, samples: list[dict[str, Any]]) -> Batch:
        batch = self.dataset.collater(samples)
        if batch:  # an empty batch pads an uneven shard, and must stay empty
            examples = [self.examples[item] for item in batch["id"].tolist()]
            if batch["target"] is not None and self._has_references:
                # An input whose reference is blank scores 0, and does not stop validation.
                examples = [e if e.references else replace(e, references=[""]) for e in examples]
            batch["examples"] = examples
            if self._more_inputs:
                batch["net_input"] |= self._more_inputs(batch)
        return batch


class TypedDataset(ExampleDataset):
    """Keeps its latest batch, since `fairseq-interactive` passes on only the tokens."""

    latest: Batch

    def collater(self, samples: list[dict[str, Any]]) -> Batch:
        self.latest = super().collater(samples)
        return self.latest
