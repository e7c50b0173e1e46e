"""What --rollout-stride saves in time and costs in accuracy, on a trained model.

    python -m scripts.benchmarks.stride [--data DATA --checkpoint CHECKPOINT]

Every stride estimates the same gradient without bias, so its accuracy is its variance. That is
measured over repeated updates on one batch, in which all strides start from the same samples.
"""

import json
import time
from typing import Any

import torch

from scripts.benchmarks import common


def measure(criterion: Any, model: Any, batch: common.Batch, draws: int) -> dict[str, float]:
    gradients, seconds, lengths = [], [], []
    for draw in range(draws):
        torch.manual_seed(draw)
        model.zero_grad()
        start = time.perf_counter()
        loss, _, logged = criterion(model.train(), batch)
        loss.backward()
        used = [weight for weight in model.parameters() if weight.grad is not None]
        gradients.append(torch.cat([weight.grad.flatten() for weight in used]).cpu())
        seconds.append(time.perf_counter() - start)
        lengths.append(float(logged["sample_len"]) / logged["samples"])
    return {
        "seconds": round(float(torch.tensor(seconds).median()), 3),
        "variance": round(float(torch.stack(gradients).var(0).sum()), 3),
        "sample_tokens": round(sum(lengths) / draws, 1),
    }


def main() -> None:
    parser = common.make_parser(__doc__, batch=4)
    parser.add_argument("--reward", default="rouge_lsum")
    parser.add_argument("--strides", type=int, nargs="+", default=[1, 5, 10, 25])
    parser.add_argument("--draws", type=int, default=12, help="updates for each estimator")
    parser.add_argument("--length", type=int, help="make every sample this long: the worst case")
    args = common.parse(parser)
    task, model = common.load(args)
    (batch,) = common.spread_batches(task, args.batch, count=1)

    flags = {"rewards": args.reward}
    if args.length:
        common.forbid_ending(task, model)
        task.max_output_length = args.length
    criteria = {"scst": common.build_criterion(task, "scst", **flags)} | {
        f"stride {stride}": common.build_criterion(task, "apdc", rollout_stride=stride, **flags)
        for stride in args.strides
    }
    for name, criterion in criteria.items():
        print(json.dumps({"estimator": name, **measure(criterion, model, batch, args.draws)}))


if __name__ == "__main__":
    main()
