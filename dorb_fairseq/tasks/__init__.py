"""fairseq tasks over prepared folders. Importing this package registers them and the scorers."""

from dorb_fairseq.tasks import (
    captioning,
    question_generation,
    summarization,
    text_to_text,
    webnlg,
    wmt,
)

__all__ = ["captioning", "question_generation", "summarization", "text_to_text", "webnlg", "wmt"]
