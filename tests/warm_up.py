"""Imported by the server of `forking`, so that its children find modules and kernels loaded."""

import gc
import logging
import tempfile
from pathlib import Path

from tests import faults, forking, toy  # noqa: F401

logging.disable()
with tempfile.TemporaryDirectory() as scratch:
    pairs = toy.copy_pairs(8, seed=0)
    data = toy.binarize(Path(scratch), {"train": pairs, "valid": pairs})
    flags = "--criterion apdc --rewards bleu,chrf --max-update 1 --data-buffer-size 0"
    toy.train(data, Path(scratch), f"{toy.TRANSFORMER} {flags} --no-save --disable-validation")
logging.disable(logging.NOTSET)
gc.freeze()  # or each child's collector would walk, and so copy, all of this
