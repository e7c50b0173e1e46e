"""Updates a second in the real `fairseq-train`, with our criteria and with the plain way's.

    python scripts/benchmark_training.py BASELINE

All runs start from the baseline's model with one seed, so those of a kind see the same batches.
Unlike in benchmark.py, the optimizer's step and any bandit rounds count.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fairseq.checkpoint_utils import load_checkpoint_to_cpu

PLAIN_PLUGIN = """
import sys
from fairseq.criterions import register_criterion
from fairseq.criterions.cross_entropy import CrossEntropyCriterion
sys.path.append({baseline!r})
from plain_steps import PlainSteps

@register_criterion("plain")
class Plain(CrossEntropyCriterion):
    def __init__(self, task):
        super().__init__(task, sentence_avg=False)

    def forward(self, model, batch, reduce=True):
        steps = vars(self).get("steps") or PlainSteps(model, self.task.target_dictionary, 4)
        self.steps = steps
        steps.{update}(batch)  # which makes its own backward pass
        size, done = batch["ntokens"], 0 * model.decoder.embed_tokens.weight[0, 0]
        return done, size, dict(loss=0, ntokens=size, nsentences=len(batch["id"]), sample_size=size)
"""
NO_ROUNDS = "--bandit-round 1000 --bandit-valid-size 1"


@functools.cache
def model_flags(checkpoint: Path) -> list[str]:
    cfg = load_checkpoint_to_cpu(str(checkpoint))["cfg"].model
    sizes = ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")
    names = [f"{side}_{size}" for side in ("encoder", "decoder") for size in sizes]
    flags = [f"--{name.replace('_', '-')}={getattr(cfg, name)}" for name in names]
    return ["--arch=transformer", "--share-all-embeddings", "--dropout=0", *flags]


def train(args: argparse.Namespace, flags: str, updates: int, folder: Path) -> dict[str, Any]:
    """The first third of the `updates` warms up."""
    command = [
        *(sys.executable, "-m", "fairseq_cli.train", str(args.baseline / "multi30k/data-bin")),
        *(*model_flags(args.checkpoint), f"--finetune-from-model={args.checkpoint}"),
        *("--optimizer=adam", "--lr=5e-5", f"--batch-size={args.batch}", "--num-workers=0"),
        *(f"--max-update={updates}", f"--log-interval={updates // 3}", "--log-format=json"),
        *("--no-save", "--disable-validation", f"--save-dir={folder}", *flags.split(), *args.flags),
    ]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        printed = log.read()
    if status:
        sys.exit(printed)
    lines = [line.partition("train_inner | ")[2] for line in printed.splitlines()]
    intervals = [json.loads(line) for line in lines if line][1:]
    seconds = [float(x["wpb"]) / float(x["wps"]) for x in intervals]  # "ups" has too few digits
    result = {
        "updates_a_second": round(len(seconds) / sum(seconds), 3),
        "peak_megabytes": round(usage.ru_maxrss / 2**10),
    }
    if (folder / "progress.json").exists():
        spent = json.loads((folder / "progress.json").read_text())["seconds"]
        result["validation_share"] = round(spent["validation"] / (sum(spent.values()) or 1), 3)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("baseline", type=Path, help="see docs/performance.md")
    parser.add_argument("--checkpoint", type=Path, help="another Transformer for the same data")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--updates", type=int, default=30, help="a fifth as many with rollouts")
    parser.add_argument("--flags", nargs=argparse.REMAINDER, default=[], help="such as --bf16")
    args = parser.parse_args()
    args.checkpoint = args.checkpoint or args.baseline / "multi30k/checkpoint.pt"

    ours, few = "--user-dir dorb_fairseq --criterion", max(3, args.updates // 5)
    runs = {
        "mle": ("--criterion cross_entropy", args.updates),
        "scst plain": ("scst", args.updates),
        "scst": (f"{ours} scst {NO_ROUNDS}", args.updates),
        "dorb, default flags": (f"{ours} dorb", args.updates),
        "rollouts plain": ("apg", few),
        "rollouts": (f"{ours} apdc --prior none {NO_ROUNDS}", few),
        "apdc, with the prior": (f"{ours} apdc {NO_ROUNDS}", few),
    }
    for name, (flags, updates) in runs.items():
        with tempfile.TemporaryDirectory() as scratch:
            if name.endswith("plain"):
                (plugin := Path(scratch, "plain_plugin")).mkdir()
                source = PLAIN_PLUGIN.format(baseline=str(args.baseline.resolve()), update=flags)
                (plugin / "__init__.py").write_text(source)
                flags = f"--user-dir {plugin} --criterion plain"
            print(
                json.dumps({"run": name, **train(args, flags, updates, Path(scratch))}), flush=True
            )


if __name__ == "__main__":
    main()
