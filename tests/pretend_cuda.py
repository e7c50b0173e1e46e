"""`fairseq-train` on the pretend CUDA device, which takes over its process for good.

    python -m tests.pretend_cuda DEVICE_SCRIPT JOBS.json RESULTS.json

One process makes all the runs, and reports what the last update of each did to the weights.
"""

import json
import logging
import runpy
import sys
import traceback
from pathlib import Path

import torch
from fairseq.trainer import Trainer
from fairseq_cli import train

from dorb_fairseq.patching import around
from tests import conftest, toy  # noqa: F401 (conftest speeds up fairseq's configs)

_FAST_PATH_COPIES = ("_weight", "_bias")  # parameters of fairseq's encoder that nothing reads
_report = {}


def _on_cpu(tensor):
    return tensor.detach().to("cpu", torch.float64, copy=True)


@around(Trainer, "train_step")
def _watch(step, trainer, *args, **kwargs):
    weights = {
        name: weight
        for name, weight in trainer.get_model().named_parameters()
        if weight.requires_grad and not name.endswith(_FAST_PATH_COPIES)
    }
    before = {name: _on_cpu(weight) for name, weight in weights.items()}
    logged = step(trainer, *args, **kwargs)
    changes = [(_on_cpu(weight) - before[name]).flatten() for name, weight in weights.items()]
    _report.update(
        attempts=_report.get("attempts", 0) + 1,  # --amp tries again after an overflow
        updates=trainer.get_num_updates(),
        places=sorted({f"{x.device} {x.dtype}" for x in weights.values()}),
        step=torch.cat(changes).norm().item(),
        gradients={
            name: None if x.grad is None else _on_cpu(x.grad).norm().item()
            for name, x in weights.items()
        },
    )
    return logged


def _run(arguments):
    _report.clear()
    sys.argv = ["fairseq-train", *arguments]
    try:
        train.cli_main()
    except Exception:
        return {"error": traceback.format_exc()}
    return dict(_report)


if __name__ == "__main__":
    device, jobs, results = map(Path, sys.argv[1:])
    logging.disable()
    runpy.run_path(str(device))["install"]()
    runs = json.loads(jobs.read_text())
    results.write_text(json.dumps(list(map(_run, runs))))
