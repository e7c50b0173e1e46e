"""Times our updates beside the plain way's, in one run, on the same model and batches.

    python scripts/benchmark.py BASELINE

The folder holds `plain_steps.py` and `multi30k/`. An update is a forward and a backward pass, with
BLEU as the reward, no dropout and no prior.
"""

import argparse
import json
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils

import dorb_fairseq
from dorb_fairseq.user_code import load_object

Step = Callable[[dict[str, Any]], None]


def spread_batches(dataset: Any, size: int, count: int) -> list[dict[str, Any]]:
    """The baseline's batches: sorted by length, and evenly spaced from short to long."""
    by_length = dataset.ordered_indices()
    firsts = [len(by_length) * (2 * index + 1) // (2 * count) for index in range(count)]
    return [dataset.collater([dataset[i] for i in by_length[f : f + size]]) for f in firsts]


def our_step(task: Any, model: Any, **flags: Any) -> Step:
    as_plain = {"rewards": "bleu", "bleu_reference_scale": 1, "prior": "none"}
    criterion = task.build_criterion(Namespace(**as_plain, **flags))

    def step(batch: dict[str, Any]) -> None:
        model.train()
        criterion(model, batch)[0].backward()

    return step


def median_seconds(
    steps: dict[str, Step], model: Any, batches: list[dict[str, Any]], warm_up: dict[str, Any]
) -> dict[str, float]:
    """Takes the steps in turn on each batch, so that a slow spell of the machine hits them all."""
    for step in steps.values():
        step(warm_up)  # compiles kernels and warms the allocator
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for batch in batches:
        for name, step in steps.items():
            model.zero_grad()
            start = time.perf_counter()
            step(batch)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("baseline", type=Path, help="see docs/performance.md")
    parser.add_argument("--batch", type=int, default=32, help="sentences an update")
    parser.add_argument("--batches", type=int, default=7)
    parser.add_argument("--repeats", type=int, default=1, help="passes over the batches")
    parser.add_argument("--rollouts", type=int, default=4)
    parser.add_argument("--checkpoint", type=Path, help="another Transformer for the same data")
    args = parser.parse_args()
    if not (args.baseline / "plain_steps.py").is_file():
        parser.error(f"{args.baseline} holds no plain_steps.py")

    dorb_fairseq.register()
    torch.manual_seed(1)
    folder = args.baseline / "multi30k"
    results: dict[str, Any] = {"threads": torch.get_num_threads(), "torch": torch.__version__}
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(args.checkpoint or folder / "checkpoint.pt")],
        {"data": str(folder / "data-bin"), "dropout": 0.0},
    )
    task.load_dataset("valid")
    batches = spread_batches(task.dataset("valid"), args.batch, args.batches)
    if torch.cuda.is_available():
        model, batches = model.cuda(), utils.move_to_cuda(batches)
    plain_steps = load_object(str(args.baseline / "plain_steps.py"), "PlainSteps")
    plain = plain_steps(model, task.target_dictionary, args.rollouts)
    rollout = {"criterion": "apdc", "rollouts": args.rollouts}
    steps = {
        "mle": plain.mle,
        "scst plain": plain.scst,
        "scst generic": our_step(task, model, criterion="scst", sampler="generic"),
        "scst tuned": our_step(task, model, criterion="scst"),
    }
    # The quick ones get more passes, and a loop of their own: the others leave the caches cold.
    seconds = median_seconds(steps, model, batches * 5 * args.repeats, batches[0])
    steps = {
        "rollouts plain": plain.apg,
        "rollouts generic": our_step(task, model, sampler="generic", **rollout),
        "rollouts tuned": our_step(task, model, **rollout),
    }
    seconds |= median_seconds(steps, model, batches * args.repeats, batches[0])
    results["seconds"] = {name: round(time, 3) for name, time in seconds.items()}
    results["speed_up"] = {
        f"{update} {path}": round(seconds[f"{update} plain"] / seconds[f"{update} {path}"], 2)
        for update in ("scst", "rollouts")
        for path in ("generic", "tuned")
    }
    results["scst_in_mle_updates"] = round(seconds["scst tuned"] / seconds["mle"], 2)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
