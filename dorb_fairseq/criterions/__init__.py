"""fairseq glue: the criteria's flags, their shared update, and the life of a run."""

from dorb_fairseq.criterions import checkpoints, criterion, hooks, lockstep

# Importing them registers them with fairseq.
__all__ = ["checkpoints", "criterion", "hooks", "lockstep"]
