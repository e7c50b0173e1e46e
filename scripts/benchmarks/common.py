"""What the benchmarks on a trained model share: their options, the model, batches and rollouts."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.data.data_utils import numpy_seed

import dorb_fairseq
from dorb_fairseq.decoding.policy import Outputs, Policy
from scripts.benchmarks import defaults

Batch = dict[str, Any]


def make_parser(doc: str, batch: int, has_default_model: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    required = not has_default_model
    parser.add_argument("--data", type=Path, required=required, help="the checkpoint's data")
    parser.add_argument("--checkpoint", type=Path, required=required, help="a trained model")
    parser.add_argument("--batch", type=int, default=batch, help="inputs an update")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Without --data and --checkpoint, takes the generated ones, and makes them if need be."""
    args = parser.parse_args()
    if (args.data is None) != (args.checkpoint is None):
        parser.error("give both --data and --checkpoint, or neither")
    if args.data is None:
        args.data = defaults.data()
        args.checkpoint = defaults.checkpoint(args.data)
    if not args.data.is_dir():
        parser.error(f"there is no folder {args.data}")
    if not args.checkpoint.is_file():
        parser.error(f"there is no file {args.checkpoint}")
    return args


def load(args: argparse.Namespace) -> tuple[Any, Any]:
    """The task, and its model without dropout, on the GPU if there is one."""
    dorb_fairseq.register()
    dropouts = ("dropout", "attention_dropout", "activation_dropout", "word_dropout")
    overrides = {"data": str(args.data), **dict.fromkeys(dropouts, 0.0)}
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(args.checkpoint)], overrides
    )
    torch.manual_seed(1)
    return task, model.cuda() if torch.cuda.is_available() else model


def spread_batches(task: Any, size: int, count: int, split: str = "valid") -> list[Batch]:
    """Batches of similar lengths, evenly spaced from short inputs to long ones."""
    if split not in task.datasets:
        task.load_dataset(split)
    dataset = task.dataset(split)
    with numpy_seed(1):  # fairseq shuffles inputs of equal length, with numpy's global generator
        by_length = dataset.ordered_indices()
    firsts = [len(by_length) * (2 * index + 1) // (2 * count) for index in range(count)]
    batches = [dataset.collater([dataset[i] for i in by_length[f : f + size]]) for f in firsts]
    return utils.move_to_cuda(batches) if torch.cuda.is_available() else batches


def build_criterion(task: Any, name: str, **flags: Any) -> Any:
    """One of ours. Unless `flags` differ, it does the plain way's work, on sacreBLEU's BLEU."""
    as_plain = {"rewards": "bleu", "bleu_reference_scale": 1, "prior": "none"}
    as_plain["sample_temperature"] = 1
    return task.build_criterion(argparse.Namespace(criterion=name, **as_plain | flags))


def draw_rollouts(policy: Policy, samples: Outputs, count: int) -> Iterator[Outputs]:
    """`count` new endings for every prefix of every sample, in the chunks that an update takes."""
    rows, kept = policy.is_real(samples).nonzero().repeat_interleave(count, dim=0).T
    return policy.complete(samples, rows, kept)


def forbid_ending(task: Any, model: Any) -> None:
    """Makes every output run to the length limit."""
    dictionary, projection = task.target_dictionary, model.decoder.output_projection
    if projection.bias is None:
        projection.bias = torch.nn.Parameter(projection.weight.new_zeros(len(dictionary)))
    projection.bias.data[dictionary.eos()] = -1e4
