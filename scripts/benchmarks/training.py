"""Updates a second in the real `fairseq-train`, with our criteria and with the plain way's.

    python -m scripts.benchmarks.training [--data DATA --checkpoint CHECKPOINT]

All runs start from one Transformer with one seed, so those of a kind see the same batches.
Unlike in update.py, the optimizer's step and any bandit rounds count.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from fairseq.checkpoint_utils import load_checkpoint_to_cpu
from fairseq.models.transformer import TransformerConfig

from scripts.benchmarks import common
from scripts.benchmarks.processes import run_python

STOCK, PLAIN = "fairseq_cli.train", "scripts.benchmarks.plain"
NO_ROUNDS = "--bandit-round 1000 --bandit-valid-size 1"
_SIDE_SETTINGS = "layers embed_dim ffn_embed_dim attention_heads normalize_before learned_pos"
_OTHER_SETTINGS = (
    "activation_fn share_all_embeddings share_decoder_input_output_embed layernorm_embedding "
    "no_scale_embedding no_token_positional_embeddings max_source_positions max_target_positions"
)


def model_flags(checkpoint: Path) -> list[str]:
    """The flags that build this checkpoint's Transformer, without dropout."""
    cfg = TransformerConfig.from_namespace(load_checkpoint_to_cpu(str(checkpoint))["cfg"].model)
    names = [f"{side}_{name}" for side in ("encoder", "decoder") for name in _SIDE_SETTINGS.split()]
    flags = ["--arch=transformer", "--dropout=0"]
    for name in [*names, *_OTHER_SETTINGS.split()]:
        if value := getattr(cfg, name):
            flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return flags


def train(module: str, flags: list[str], updates: int, folder: Path) -> dict[str, Any]:
    """The first third of the `updates` warms up."""
    done = run_python(
        *("-m", module, *flags, f"--max-update={updates}", f"--log-interval={updates // 3}"),
        *("--log-format=json", "--no-save", "--disable-validation", f"--save-dir={folder}"),
        with_stderr=True,
    )
    result = {
        "updates_a_second": round(updates // 3 / fmean(done.update_seconds()), 3),
        "peak_megabytes": round(done.peak_megabytes),
    }
    if (folder / "progress.json").exists():
        spent = json.loads((folder / "progress.json").read_text())["seconds"]
        result["validation_share"] = round(spent["validation"] / (sum(spent.values()) or 1), 3)
    return result


def main() -> None:
    parser = common.make_parser(__doc__, batch=32)
    parser.add_argument("--updates", type=int, default=30, help="a fifth as many with rollouts")
    parser.add_argument("--only", default="", help="the runs whose names begin so")
    parser.add_argument("--flags", nargs=argparse.REMAINDER, default=[], help="such as --bf16")
    args = common.parse(parser)
    if args.updates < 3:
        parser.error("--updates must be at least 3")

    shared = [str(args.data), f"--finetune-from-model={args.checkpoint}", "--num-workers=0"]
    shared += [*model_flags(args.checkpoint), "--optimizer=adam", "--lr=5e-5"]
    shared += [f"--batch-size={args.batch}", *args.flags]
    ours, few = "--user-dir dorb_fairseq --criterion", max(3, args.updates // 5)
    apdc = f"{ours} apdc --sample-temperature 1 {NO_ROUNDS}"  # the plain way's work
    runs = {
        "mle": (STOCK, "--criterion cross_entropy", args.updates),
        "scst plain": (PLAIN, "--criterion plain_scst", args.updates),
        "scst": (STOCK, f"{ours} scst {NO_ROUNDS}", args.updates),
        "dorb plain": (PLAIN, "--criterion plain_leave_one_out", args.updates),
        "dorb": (STOCK, f"{ours} dorb {NO_ROUNDS}", args.updates),
        "dorb, with its rounds": (STOCK, f"{ours} dorb", args.updates),
        "rollouts plain": (PLAIN, "--criterion plain_rollouts", few),
        "rollouts": (STOCK, f"{apdc} --prior none", few),
        "apdc, with the prior": (STOCK, apdc, few),
    }
    for name, (module, flags, updates) in runs.items():
        if not name.startswith(args.only):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            result = train(module, [*flags.split(), *shared], updates, Path(scratch))
        print(json.dumps({"run": name, **result}), flush=True)


if __name__ == "__main__":
    main()
