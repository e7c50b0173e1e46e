"""fairseq tasks over prepared folders. Importing this package registers them and the scorers."""

from dorb_fairseq.tasks import question_generation, summarization, webnlg, wmt

__all__ = ["question_generation", "summarization", "webnlg", "wmt"]
