"""The `text_to_text` task."""

from fairseq.tasks import register_task

from dorb_fairseq.tasks.base import PreparedTask
from dorb_fairseq.tasks.config import PreparedConfig


@register_task("text_to_text", dataclass=PreparedConfig)
class TextToTextTask(PreparedTask):
    """A user's own pairs, from a folder made by `dorb prepare table`."""

    name = "text_to_text"
