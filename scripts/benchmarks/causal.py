"""Trains a decoder-only model on a rule, with `fairseq-train` and with TRL.

    python -m venv peers && peers/bin/pip install trl
    python -m scripts.benchmarks.causal --peers peers/bin/python

Both take leave-one-out baselines at temperature 1, Adam and clipped gradients. The first update
warms up. With --level, each also reports when greedy outputs first reach that score, without the
time that scoring them took.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dorb_fairseq.products import has_bfloat16_units
from dorb_fairseq.records import LOG_FILE
from examples.make_sample import describe, draw_inputs
from scripts.benchmarks.peers import rule
from scripts.benchmarks.processes import run_dorb, run_python

_SIZES = {"train": 400, "valid": 32}
_FACTS = 3
# As dorb_fairseq.allocator does for us. It makes TRL faster than huge pages do.
_REUSING_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def write_prompts(folder: Path, buildings: int) -> None:
    """Notes on some invented buildings, and a question about one of them."""
    rng = random.Random(0)
    known = [x for x in draw_inputs(2000, rng) if len(x[1]) == _FACTS]
    for split, size in _SIZES.items():
        lines = []
        for _ in range(size):
            (name, facts), *others = rng.sample(known, buildings)
            notes = [describe(*x, rng) for x in others if x[0] != name]
            notes.insert(rng.randint(0, len(notes)), describe(name, facts, rng))
            prompt = f"{' '.join(notes)}\nTell me about {name.replace('_', ' ')}.\nAnswer:"
            wanted = [value.replace("_", " ") for _, value in facts]
            lines.append(json.dumps({"source": prompt, "wanted": wanted}))
        (folder / f"{split}.jsonl").write_text("\n".join(lines))


def by_trl(job: argparse.Namespace, folder: Path) -> dict[str, Any]:
    script = Path(rule.__file__).with_name("train.py")
    with patch.dict(os.environ, _REUSING_MEMORY):
        done = run_python(script, folder, json.dumps(vars(job)), with_stderr=True, python=job.peers)
    last = [line for line in done.printed.splitlines() if line.startswith('{"seconds"')][-1]
    return json.loads(last) | {"peak_megabytes": round(done.peak_megabytes)}


def by_ours(job: argparse.Namespace, folder: Path) -> dict[str, Any]:
    data, run = folder / "data", folder / "run"
    tables = [f"--{split}={folder / split}.jsonl" for split in _SIZES]
    run_dorb(
        "prepare", "table", *tables, "--hf-tokenizer", job.model, "--max-length=4096", "--out", data
    )
    flags = (
        "--user-dir dorb_fairseq --task text_to_text --arch hf_causal --criterion dorb "
        f"--samples {job.samples} --sample-temperature 1 --sample-max-len-a 0 "
        f"--sample-max-len-b {job.limit} --batch-size {job.batch} --max-update {job.updates} "
        f"--optimizer adam --lr {job.rate} --clip-norm 1 --average-weights none --beam 1 "
        f"--max-len-b {job.limit} --best-valid-size 1 --no-save --num-workers 0 "
        f"--seed {job.seed} --log-format json --log-interval 1 --disable-validation "
        + (
            f"--bandit-round {job.round}"
            if job.level
            else "--bandit-round 1000 --bandit-valid-size 1"
        )
    ).split()
    flags += [f"--rewards={rule.__file__}:facts", f"--save-dir={run}", *["--bf16"] * job.bf16]
    done = run_python("-m", "fairseq_cli.train", data, *flags, with_stderr=True)
    seconds = done.update_seconds()
    log = (run / LOG_FILE).read_text().splitlines() if job.level else []
    scores = {x["update"]: x["scores"]["facts"] for x in map(json.loads, log)}
    if job.level:  # TRL stops there. An update that ends a round has its scoring in it.
        last = min((x for x, score in scores.items() if score >= job.level), default=job.updates)
        seconds = [x for update, x in enumerate(seconds[:last], 2) if update % job.round]
    return {
        "seconds": sum(seconds) / len(seconds),
        "scores": scores,
        "peak_megabytes": round(done.peak_megabytes),
    }


_TRAINERS = {"ours": by_ours, "TRL": by_trl}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", metavar="PYTHON", help="one that has TRL")
    parser.add_argument("--only", choices=_TRAINERS)
    parser.add_argument("--trl", choices=["rloo", "grpo"], default="rloo", help="its trainer")
    parser.add_argument("--trl-passes", type=int, default=1, help="more take less memory")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--buildings", type=int, default=4, help="in a prompt, of 23 tokens each")
    parser.add_argument("--batch", type=int, default=4, help="prompts an update")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--limit", type=int, default=32, help="tokens of an output")
    parser.add_argument("--updates", type=int, default=5)
    parser.add_argument("--rate", type=float, default=1e-5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--level", type=float, help="a validation score to reach")
    parser.add_argument("--round", type=int, default=3, help="updates between two such scores")
    job = parser.parse_args()
    if not job.peers and job.only != "ours":
        parser.error("give --peers, or --only ours")
    if job.round < 2:
        parser.error("--round must be at least 2")
    if job.bf16 and not has_bfloat16_units():
        parser.error("--bf16 needs a CPU with bfloat16 units, or ours would train in float32")
    for name in [job.only] if job.only else _TRAINERS:
        with tempfile.TemporaryDirectory() as scratch:
            write_prompts(Path(scratch), job.buildings)
            result = _TRAINERS[name](job, Path(scratch))
        if job.level:
            reached = [int(x) for x, score in result["scores"].items() if score >= job.level]
            result["seconds_to_level"] = min(reached) * result["seconds"] if reached else None
        print(json.dumps({"trainer": name, **result}), flush=True)


if __name__ == "__main__":
    main()
