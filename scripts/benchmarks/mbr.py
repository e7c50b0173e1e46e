"""Times MBR's choice among a model's samples, beside mbrs and fastchrf, and compares the choices.

python -m venv peers && peers/bin/pip install mbrs "setuptools<80"
python -m scripts.benchmarks.mbr --peers peers/bin/python
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from dorb_fairseq.decoding.policy import Sampler
from dorb_fairseq.example import Example
from dorb_fairseq.generation.choosing import Choice
from dorb_fairseq.rewards import load_rewards
from dorb_fairseq.tasks.codec import build_codec
from scripts.benchmarks import common
from scripts.benchmarks.peers import choose
from scripts.benchmarks.processes import run_python


def ours(metric: str) -> choose.Pick:
    choice = Choice("mbr", load_rewards(metric), candidates=0, temperature=1, seed=1)
    return partial(choice.pick, example=Example("", []))


def main() -> None:
    parser = common.make_parser(__doc__, batch=20)
    parser.add_argument("--peers", required=True, metavar="PYTHON", help="one that has mbrs")
    parser.add_argument("--candidates", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=1, help="at 1, few samples are equal")
    args = common.parse(parser)
    task, model = common.load(args)
    codec, groups = build_codec(task, None, None, None), []
    for batch in common.spread_batches(task, args.batch, count=5):
        with torch.no_grad():
            policy = Sampler(codec, 1.5, 10).policy(
                model.eval(), batch, temperature=args.temperature
            )
            samples, examples = policy.sample(args.candidates), codec.examples(batch)
        texts = codec.texts(samples.tokens, [examples[row] for row in samples.inputs.tolist()])
        groups += [texts[x : x + args.candidates] for x in range(0, len(texts), args.candidates)]

    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "candidates.json")).write_text(json.dumps(groups))
        printed = run_python(choose.__file__, file, python=args.peers).printed
    rows = []
    for metric, peer, theirs, taken in map(json.loads, printed.splitlines()):
        chosen, own = choose.timed(ours(metric), groups)
        same = sum(map(str.__eq__, chosen, theirs))
        rows.append([metric, peer, own, taken, taken / own, f"{same} of {len(groups)}"])
    headings = ["metric", "peer", "ours, ms", "theirs, ms", "ratio", "same choice"]
    print(tabulate(rows, headings, floatfmt=".1f"))
    print(f"Distinct candidates an input: {np.mean([len(set(x)) for x in groups]):.1f}")


if __name__ == "__main__":
    main()
