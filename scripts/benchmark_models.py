"""Times rollouts on one of the papers' models beside the plain way's, in one run.

    python scripts/benchmark_models.py runs/webnlg/data runs/webnlg/mle/checkpoint_best.pt BASELINE

As in benchmark.py, an update is a forward and a backward pass, with rollouts at every step, BLEU
as the reward, no dropout and no prior.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from benchmark import median_seconds, our_step, spread_batches
from fairseq import checkpoint_utils, utils

import dorb_fairseq
from dorb_fairseq.user_code import load_object


def load(data: Path, checkpoint: Path, size: int, count: int) -> tuple[Any, Any, list[Any]]:
    """The task, its model without dropout, and validation batches from short to long."""
    dorb_fairseq.register()
    torch.manual_seed(1)
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(checkpoint)], {"data": str(data), "dropout": 0.0, "word_dropout": 0.0}
    )
    task.load_dataset("valid")
    batches = spread_batches(task.dataset("valid"), size, count)
    if torch.cuda.is_available():
        model, batches = model.cuda(), utils.move_to_cuda(batches)
    return task, model, batches


def plain_rollouts(plain_steps: Any, task: Any, model: Any, rollouts: int) -> Any:
    """The baseline's own loop, given this task's inputs, its text and our length limit."""

    class Adapted(plain_steps):
        def update(self, batch: dict[str, Any]) -> None:
            self.inputs = batch["net_input"]
            if task.max_output_length:
                self.sampler.max_len_a, self.sampler.max_len_b = 0, task.max_output_length
            # The loop copies only tokens and lengths, so the lengths carry each row's number.
            rows = torch.arange(len(batch["target"]), device=batch["target"].device)
            self.apg({**batch, "net_input": {**self.inputs, "src_lengths": rows}})

        def decode(self, generator: Any, net_input: dict[str, Any], prefix: Any = None) -> Any:
            rows = net_input["src_lengths"]
            whole = {
                name: value[rows] if torch.is_tensor(value) else [value[row] for row in rows]
                for name, value in self.inputs.items()
            }
            return super().decode(generator, whole, prefix)

        def backward(self, batch: dict[str, Any], *rest: Any) -> None:
            super().backward({"net_input": self.inputs}, *rest)

        def rewards(self, outputs: Any, targets: Any) -> Any:
            def text(tokens: Any) -> str:
                real = utils.strip_pad(tokens, self.vocab.pad())
                return task.vocabulary.decode(self.vocab.string(real))

            pairs = zip(outputs, targets, strict=True)
            scores = [self.bleu.sentence_score(text(o), [text(t)]).score / 100 for o, t in pairs]
            return torch.tensor(scores, device=targets.device)

    return Adapted(model, task.target_dictionary, rollouts).update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a prepared folder")
    parser.add_argument("checkpoint", type=Path, help="a trained model, whose outputs end")
    parser.add_argument("baseline", type=Path, help="see docs/performance.md")
    parser.add_argument("--batch", type=int, default=16, help="inputs an update")
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--rollouts", type=int, default=4)
    args = parser.parse_args()

    task, model, batches = load(args.data, args.checkpoint, args.batch, args.batches)
    plain_steps = load_object(str(args.baseline / "plain_steps.py"), "PlainSteps")
    steps = {
        "plain": plain_rollouts(plain_steps, task, model, args.rollouts),
        "ours": our_step(task, model, criterion="apdc", rollouts=args.rollouts),
    }
    warm_up = spread_batches(task.dataset("valid"), 1, 1)[0]
    warm_up = utils.move_to_cuda(warm_up) if torch.cuda.is_available() else warm_up
    seconds = median_seconds(steps, model, batches, warm_up)
    results = {name: round(time, 3) for name, time in seconds.items()}
    speed_up = round(seconds["plain"] / seconds["ours"], 1)
    print(json.dumps({"threads": torch.get_num_threads(), **results, "speed_up": speed_up}))


if __name__ == "__main__":
    main()
