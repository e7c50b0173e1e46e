"""Resident memory over a long `fairseq-train`, on Linux.

    python -m scripts.benchmarks.memory                      # a tiny model, on generated text
    python -m scripts.benchmarks.memory DATA --arch ...      # any fairseq-train arguments

The first tenth of the updates includes compiling kernels and meeting the largest batch.
"""

import argparse
import logging
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from fairseq.trainer import Trainer
from fairseq_cli import train

from dorb_fairseq.patching import Method, around
from scripts.benchmarks.corpus import binarize

TINY = (
    "--arch transformer --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 "
    "--encoder-ffn-embed-dim 64 --decoder-ffn-embed-dim 64 --criterion dorb --advantage rollout "
    "--rewards bleu,chrf,rouge_l --prior adaptive --mle-weight 0.5 --optimizer adam --lr 2e-3 "
    "--batch-size 8 --bandit-valid-size 32 --num-workers 0 --cpu"
)


def copying_task(folder: Path) -> Path:
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnop", k=5)) for _ in range(200)]
    lines = [" ".join(draw.choices(words, k=draw.randint(3, 8))) for _ in range(4032)]
    pairs = [(line, line) for line in lines]
    binarize({"train": pairs[:4000], "valid": pairs[4000:]}, sorted(set(words)), folder / "bin")
    return folder / "bin"


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--updates", type=int, default=2000)
    args, flags = parser.parse_known_args()

    @around(Trainer, "train_step")
    def report(step: Method, trainer: Any, *arguments: Any) -> Any:
        logged = step(trainer, *arguments)
        if (updates := trainer.get_num_updates()) % max(args.updates // 10, 1) == 0:
            print(f"update {updates:>6}: {resident_megabytes():.1f} MB", flush=True)
        return logged

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        flags = flags or [str(copying_task(Path(scratch))), *TINY.split()]
        flags += f"--user-dir dorb_fairseq --max-update {args.updates} --log-format none".split()
        sys.argv[1:] = [*flags, "--save-dir", scratch, "--no-epoch-checkpoints"]
        train.cli_main()
        for log in Path(scratch).glob("bandit.jsonl"):
            rounds = log.read_bytes().count(b"\n")
            print(f"run log: {rounds} rounds, {log.stat().st_size / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
