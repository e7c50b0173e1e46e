"""What --rollout-stride saves in time and costs in accuracy, on a trained model.

    python scripts/benchmark_stride.py runs/cnndm/data runs/cnndm/mle/checkpoint_best.pt

Every stride estimates the same gradient without bias, so its accuracy is its variance. That is
measured over repeated updates on one batch, in which all strides start from the same samples.
"""

import argparse
import json
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from benchmark_models import load


def measure(criterion: Any, model: Any, batch: dict[str, Any], draws: int) -> dict[str, float]:
    gradients, seconds, lengths = [], [], []
    for draw in range(draws):
        torch.manual_seed(draw)
        model.zero_grad()
        start = time.perf_counter()
        loss, _, logged = criterion(model.train(), batch)
        loss.backward()
        gradients.append(torch.cat([p.grad.flatten() for p in model.parameters()]).cpu())
        seconds.append(time.perf_counter() - start)
        lengths.append(float(logged["sample_len"]) / logged["samples"])
    return {
        "seconds": round(float(torch.tensor(seconds).median()), 3),
        "variance": round(float(torch.stack(gradients).var(0).sum()), 3),
        "sample_tokens": round(sum(lengths) / draws, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a prepared folder")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--reward", default="rouge_lsum")
    parser.add_argument("--strides", type=int, nargs="+", default=[1, 5, 10, 25])
    parser.add_argument("--batch", type=int, default=4, help="inputs an update")
    parser.add_argument("--draws", type=int, default=12, help="updates for each estimator")
    parser.add_argument("--length", type=int, help="make every sample this long: the worst case")
    args = parser.parse_args()

    task, model, (batch,) = load(args.data, args.checkpoint, args.batch, 1)
    shared = {"rewards": args.reward, "prior": "none"}
    if args.length:
        task.max_output_length = args.length
        model.decoder.output_projection.bias.data[task.target_dictionary.eos()] = -1e4
    estimators = {"scst": {"criterion": "scst"}} | {
        f"stride {stride}": {"criterion": "apdc", "rollout_stride": stride}
        for stride in args.strides
    }
    for name, flags in estimators.items():
        criterion = task.build_criterion(Namespace(**shared, **flags))
        print(json.dumps({"estimator": name, **measure(criterion, model, batch, args.draws)}))


if __name__ == "__main__":
    main()
