"""fairseq glue: the criteria's flags, their shared update, and the life of a run."""

# Importing them registers them with fairseq.
from dorb_fairseq.criterions import (  # noqa: F401
    checkpoints,
    criterion,
    exits,
    hooks,
    loading,
    lockstep,
    patience,
    training_loop,
    unsupported,
    vocabularies,
)
