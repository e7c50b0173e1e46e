"""The papers' generators, and pretrained ones. Importing this package registers them with fairseq.

Shapes: B inputs, S source positions, T output steps, N outputs being decoded (several may share an
input), C the encoder's width, H the decoder's, V dictionary entries.
"""

from dorb_fairseq.models import pointer_generator, question, top_down, webnlg  # noqa: F401
from dorb_fairseq.models.hf import causal, seq2seq  # noqa: F401
