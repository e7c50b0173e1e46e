"""fairseq tasks over prepared folders. Importing this package registers them and the scorers."""

from dorb_fairseq.tasks import captioning, question_generation, text  # noqa: F401
