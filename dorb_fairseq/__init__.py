"""Fine-tune fairseq text generators on the metrics they are judged by."""

import importlib
import sys

from dorb_fairseq.api import generate, prepare, score, tune
from dorb_fairseq.errors import DorbError

__version__ = "0.2.0"
__all__ = ["DorbError", "generate", "prepare", "register", "score", "tune"]


def register() -> None:
    """Adds the criteria, models and tasks to fairseq's registries. Safe to repeat."""
    for package in ("criterions", "launch", "models", "tasks"):
        importlib.import_module(f"{__name__}.{package}")


# `--user-dir` imports this package after fairseq. Scoring text should not pay for torch.
if "fairseq" in sys.modules:
    register()
