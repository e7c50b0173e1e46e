"""Times drawing samples from a fairseq Transformer on a CPU, beside CTranslate2.

    pip install --no-deps --target peers ctranslate2
    python -m scripts.benchmarks.sampling --peers peers [--data DATA --checkpoint CHECKPOINT]

Both encode a batch, and draw from the whole vocabulary at temperature 1. CTranslate2 runs in int8
and float32, as one worker with all cores and as a worker for each. A first pass is not timed.
"""

import copy
import json
import sys
import tempfile
import time
from argparse import Namespace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch

from dorb_fairseq.allocator import reusing_memory
from dorb_fairseq.products import fast_products
from scripts.benchmarks import common
from scripts.benchmarks.peers import draw as peer
from scripts.benchmarks.processes import run_python

_LIMIT = 80  # tokens of an output
_TURNS = 3
_CPU = torch.device("cpu")


def by_ours(args: Namespace, sampler: Any, model: Any, batches: list[common.Batch]) -> float:
    """Like the next one, it returns tokens a second, with each output's last."""

    def draw(batch: common.Batch) -> int:
        policy = sampler.policy(model, batch, limits=torch.full_like(batch["id"], _LIMIT))
        return int(policy.is_real(policy.sample(args.samples)).sum())

    with torch.no_grad(), fast_products(_CPU), reusing_memory(_CPU):
        sum(map(draw, batches))
        start = time.perf_counter()
        return sum(map(draw, batches * args.repeats)) / (time.perf_counter() - start)


def by_peer(job: Path, kind: str, workers: int) -> float:
    return float(run_python(peer.__file__, job, kind, workers).printed)


def write_job(args: Namespace, task: Any, batches: list[common.Batch], folder: Path) -> Path:
    sys.path.append(args.peers)
    from ctranslate2.converters import FairseqConverter

    languages = task.cfg.source_lang, task.cfg.target_lang
    converter = FairseqConverter(str(args.checkpoint), str(args.data), *languages)
    words, model = task.source_dictionary, converter.convert(str(folder / "model"))
    sources = [
        [
            [words[token] for token in row if token not in (words.pad(), words.eos())]
            for row in batch["net_input"]["src_tokens"].tolist()
        ]
        for batch in batches
    ]
    job = {"model": model, "batches": sources, "limit": _LIMIT, "cores": torch.get_num_threads()}
    (folder / "job.json").write_text(json.dumps(vars(args) | job, default=str))
    return folder / "job.json"


def main() -> None:
    parser = common.make_parser(__doc__, batch=32)
    parser.add_argument("--peers", required=True, metavar="DIR", help="holds ctranslate2")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3, help="passes over seven batches")
    args = common.parse(parser)
    task, model = common.load(args)
    sampler = common.build_criterion(task, "scst").sampler
    batches = common.spread_batches(task, args.batch, count=7)
    models = {"float32": model.eval(), "bfloat16": copy.deepcopy(model).bfloat16()}
    ways = {f"ours, {x}": partial(by_ours, args, sampler, models[x], batches) for x in models}
    with tempfile.TemporaryDirectory() as scratch:
        job = write_job(args, task, batches, Path(scratch))
        for kind, workers in product(("int8", "float32"), (1, torch.get_num_threads())):
            ways[f"CTranslate2, {kind}, workers: {workers}"] = partial(by_peer, job, kind, workers)
        turns = [{name: way() for name, way in ways.items()} for _ in range(_TURNS)]
    for name in ways:
        print(json.dumps({"run": name, "tokens_a_second": round(median(x[name] for x in turns))}))


if __name__ == "__main__":
    main()
