"""Times our updates beside the plain way's, in one run, on the same model and batches.

    python -m scripts.benchmarks.update [--data DATA --checkpoint CHECKPOINT]

An update is a forward and a backward pass, with BLEU as the reward, no dropout and no prior.
"""

import json
import statistics
import time
from contextlib import nullcontext
from typing import Any

import torch
from fairseq.criterions.cross_entropy import CrossEntropyCriterion

from dorb_fairseq.products import fast_products
from scripts.benchmarks import common
from scripts.benchmarks.common import Batch, build_criterion
from scripts.benchmarks.plain import PlainRollouts, PlainScst


def time_update(criterion: Any, model: Any, batch: Batch) -> float:
    model.train().zero_grad()
    is_stock = isinstance(criterion, CrossEntropyCriterion)  # as the plain way is
    with nullcontext() if is_stock else fast_products(batch["target"].device):
        start = time.perf_counter()
        criterion(model, batch)[0].backward()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def median_seconds(
    criteria: dict[str, Any], model: Any, batches: list[Batch], warm_up: Batch
) -> dict[str, float]:
    """Takes the criteria in turn on each batch, so that a slow spell of the machine hits all."""
    for criterion in criteria.values():
        time_update(criterion, model, warm_up)  # compiles kernels and warms the allocator
    rows = [[time_update(each, model, batch) for each in criteria.values()] for batch in batches]
    return dict(zip(criteria, map(statistics.median, zip(*rows, strict=True)), strict=True))


def main() -> None:
    parser = common.make_parser(__doc__, batch=32)
    parser.add_argument("--batches", type=int, default=7)
    parser.add_argument("--repeats", type=int, default=1, help="passes over the batches")
    parser.add_argument("--rollouts", type=int, default=4)
    parser.add_argument("--only", choices=["scst", "rollouts"], help="one kind of update")
    args = common.parse(parser)
    task, model = common.load(args)
    batches = common.spread_batches(task, args.batch, args.batches) * args.repeats

    seconds: dict[str, float] = {}
    # The quick ones get more passes, and a loop of their own: the others leave the caches cold.
    if args.only != "rollouts":
        criteria = {
            "mle": CrossEntropyCriterion(task, sentence_avg=False),
            "scst plain": PlainScst(task),
            "scst generic": build_criterion(task, "scst", sampler="generic"),
            "scst tuned": build_criterion(task, "scst"),
        }
        seconds |= median_seconds(criteria, model, batches * 5, warm_up=batches[0])
    if args.only != "scst":
        count = args.rollouts
        criteria = {
            "rollouts plain": PlainRollouts(task, count),
            "rollouts generic": build_criterion(task, "apdc", rollouts=count, sampler="generic"),
            "rollouts tuned": build_criterion(task, "apdc", rollouts=count),
        }
        (one_input,) = common.spread_batches(task, size=1, count=1)
        seconds |= median_seconds(criteria, model, batches, warm_up=one_input)

    results: dict[str, Any] = {"threads": torch.get_num_threads(), "torch": torch.__version__}
    results["seconds"] = {name: round(time, 3) for name, time in seconds.items()}
    results["speed_up"] = {
        name: round(seconds[f"{name.split()[0]} plain"] / time, 2)
        for name, time in seconds.items()
        if name.endswith(("generic", "tuned"))
    }
    if "mle" in seconds:
        results["scst_in_mle_updates"] = round(seconds["scst tuned"] / seconds["mle"], 2)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
