"""The criteria as fairseq sees them: their flags and defaults, and the values that they log."""

from dorb_fairseq.criterions import criterion  # noqa: F401 (importing it registers them)
