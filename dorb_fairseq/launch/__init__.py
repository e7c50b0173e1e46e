"""One call of `fairseq-train`, under any criterion: its folder, checkpoints, resuming and end."""

from dorb_fairseq.launch import hooks  # noqa: F401 (importing it wraps fairseq's functions)
