"""The `summarization` task."""

from fairseq.tasks import register_task

from dorb_fairseq.example import Example
from dorb_fairseq.prepared.summaries import article_source, with_line_breaks
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import SummarizationConfig


@register_task("summarization", dataclass=SummarizationConfig)
class SummarizationTask(PreparedTask):
    """Summaries of articles, from a folder made by `dorb prepare cnndm`."""

    name = "summarization"

    def as_lines(self, output: str) -> str:
        """An output as rewards read it, with a sentence a line."""
        return with_line_breaks(output)

    def read_typed(self, line: str) -> Example:
        return Example(article_source(line, self.manifest.options["max_words"]), [])
