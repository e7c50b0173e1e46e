"""fairseq tasks over prepared folders. Importing this package registers them and the scorers."""

from dorb_fairseq.tasks import (  # noqa: F401
    captioning,
    question_generation,
    summarization,
    text_to_text,
    webnlg,
    wmt,
)
