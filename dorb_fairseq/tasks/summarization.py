"""The `summarization` task."""

from fairseq.tasks import register_task

from dorb_fairseq.example import Example
from dorb_fairseq.prepared.summaries import article_source
from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import SummarizationConfig


@register_task("summarization", dataclass=SummarizationConfig)
class SummarizationTask(PreparedTask):
    """Summaries of articles, from a folder made by `dorb prepare cnndm`."""

    name = "summarization"

    def read_typed(self, line: str) -> Example:
        return Example(article_source(line, self.manifest.options["max_words"]), [])
