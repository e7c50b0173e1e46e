"""Times MBR's choice among a model's samples, beside mbrs and fastchrf, and compares the choices.

Install those two in an environment of their own, and put its site-packages last on the path:
    python -m scripts.benchmarks.mbr --peers PEERS/lib/python3.11/site-packages
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from tabulate import tabulate

from dorb_fairseq.decoding.policy import Sampler
from dorb_fairseq.example import Example
from dorb_fairseq.generation.choosing import Choice
from dorb_fairseq.rewards import load_rewards
from dorb_fairseq.tasks.codec import build_codec
from scripts.benchmarks import common

Pick = Callable[[list[str]], str]


def ours(metric: str) -> Pick:
    choice = Choice("mbr", load_rewards(metric), candidates=0, temperature=1, seed=1)
    return partial(choice.pick, example=Example("", []))


def by_mbrs(metric: str, **settings: bool) -> Pick:
    from mbrs.decoders import DecoderMBR
    from mbrs.metrics import MetricBLEU, MetricChrF

    kind = {"bleu": MetricBLEU, "chrf": MetricChrF}[metric]
    decoder = DecoderMBR(DecoderMBR.Config(), kind(kind.Config(num_workers=1, **settings)))
    return lambda texts: decoder.decode(texts, texts).sentence[0]


def by_fastchrf(texts: list[str]) -> str:
    import fastchrf

    return texts[np.mean(fastchrf.pairwise_chrf([texts], [texts])[0], axis=1).argmax()]


def timed(pick: Pick, groups: list[list[str]]) -> tuple[list[str], float]:
    """The choices, and the milliseconds for each input."""
    pick(["to warm", "it up"])
    start = time.perf_counter()
    return list(map(pick, groups)), 1000 * (time.perf_counter() - start) / len(groups)


def main() -> None:
    parser = common.make_parser(__doc__, batch=4)
    parser.add_argument("--peers", required=True, metavar="DIR", help="holds mbrs and fastchrf")
    parser.add_argument("--candidates", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=1, help="at 1, few samples are equal")
    args = common.parse(parser)
    sys.path.append(args.peers)
    os.environ["RAYON_NUM_THREADS"] = "1"  # fastchrf's, so that each gets one core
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

    peers = {
        "bleu": {"mbrs": by_mbrs("bleu")},
        "chrf": {"mbrs": by_mbrs("chrf"), "fastchrf": by_fastchrf},
    }
    rows = []
    for metric, others in peers.items():
        chosen, own = timed(ours(metric), groups)
        for name, pick in others.items():
            theirs, taken = timed(pick, groups)
            same = sum(map(str.__eq__, chosen, theirs))
            rows.append([metric, name, own, taken, taken / own, f"{same} of {len(groups)}"])
    headings = ["metric", "peer", "ours, ms", "theirs, ms", "ratio", "same choice"]
    print(tabulate(rows, headings, floatfmt=".1f"))
    print(f"Distinct candidates an input: {np.mean([len(set(x)) for x in groups]):.1f}")


if __name__ == "__main__":
    main()
