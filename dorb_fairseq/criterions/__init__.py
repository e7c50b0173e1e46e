"""fairseq glue: the criteria's flags, their shared update, and the life of a run."""

# Importing them registers them with fairseq.
from dorb_fairseq.criterions import checkpoints, criterion, hooks, lockstep, patience  # noqa: F401
