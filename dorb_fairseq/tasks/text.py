"""The tasks whose models read tokens alone: `text_to_text`, `wmt`, `summarization`, `webnlg`."""

from functools import cached_property
from typing import Any

from fairseq.tasks import register_task

from dorb_fairseq.corpora.webnlg import linearise, parse_triple
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.planning.planner import Planner
from dorb_fairseq.prepared.manifest import PLANNER_FILE
from dorb_fairseq.prepared.summaries import with_line_breaks
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.prepared.words import WordVocabulary, first_words
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import PreparedConfig
from dorb_fairseq.text.sentences import sentence_lines


@register_task("text_to_text", dataclass=PreparedConfig)
class TextToTextTask(PreparedTask):
    """A user's own pairs, from a folder made by `dorb prepare table`."""

    name = "text_to_text"


@register_task("wmt", dataclass=PreparedConfig)
class WMTTask(PreparedTask):
    """Translation, from a folder made by `dorb prepare parallel`."""

    name = "wmt"


@register_task("summarization", dataclass=PreparedConfig)
class SummarizationTask(PreparedTask):
    """Summaries of articles, from a folder made by `dorb prepare cnndm`."""

    name = "summarization"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        tokens_a_word = 1 if self.manifest.vocabulary == WordVocabulary.kind else 2
        longest = self.manifest.options["max_summary_words"] * tokens_a_word
        self.max_output_length: int = self.max_output_length or longest

    def as_lines(self, output: str) -> str:
        """An output as rewards read it, with a sentence a line."""
        if isinstance(self.vocabulary, TokenizerVocabulary):  # T5 cannot write a line break
            return sentence_lines(output)
        return with_line_breaks(output)

    def read_typed(self, line: str) -> Example:
        return Example(first_words(line, self.manifest.options["max_words"]), [])


@register_task("webnlg", dataclass=PreparedConfig)
class WebNLGTask(PreparedTask):
    """Text from RDF triples, from a folder made by `dorb prepare webnlg`."""

    name = "webnlg"

    def read_typed(self, line: str) -> Example:
        """A line is `subject | predicate | object`, with `&&` between triples."""
        triples = [parse_triple(text) for text in line.split("&&") if text.strip()]
        if not triples:
            raise DorbError("a line has no triples: write subject | predicate | object")
        order = self._planner.order([triples])[0] if self._planner else range(len(triples))
        return Example(linearise(triples[index] for index in order), [], {"triples": triples})

    @cached_property
    def _planner(self) -> Planner | None:
        path = self.folder / PLANNER_FILE
        files = self.manifest.files  # which version 0.1 did not list
        return (
            Planner.load(path) if path.exists() and (PLANNER_FILE in files or not files) else None
        )
