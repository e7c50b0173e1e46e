"""The `summarization` task."""

from typing import Any

from fairseq.tasks import register_task

from dorb_fairseq.example import Example
from dorb_fairseq.prepared.summaries import article_source, with_line_breaks
from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
from dorb_fairseq.prepared.words import WordVocabulary
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import PreparedConfig
from dorb_fairseq.text.sentences import sentence_lines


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
        if self.manifest.vocabulary == TokenizerVocabulary.kind:  # T5 cannot write a line break
            return sentence_lines(output)
        return with_line_breaks(output)

    def read_typed(self, line: str) -> Example:
        return Example(article_source(line, self.manifest.options["max_words"]), [])
