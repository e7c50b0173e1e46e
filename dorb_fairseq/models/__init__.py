"""The papers' generators. Importing this package registers them with fairseq.

Shapes: B inputs, S source positions, T output steps, N outputs being decoded (several may share an
input), C the encoder's width, H the decoder's, V dictionary entries.
"""

from dorb_fairseq.models import pointer_generator, question, top_down, webnlg

__all__ = ["pointer_generator", "question", "top_down", "webnlg"]
