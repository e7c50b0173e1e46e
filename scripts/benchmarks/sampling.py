"""Times drawing samples from a fairseq Transformer, beside CTranslate2 in int8 and float32.

    pip install --no-deps --target peers ctranslate2
    python -m scripts.benchmarks.sampling --peers peers [--data DATA --checkpoint CHECKPOINT]

Both encode the batch, and draw from the whole vocabulary at temperature 1.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from typing import Any

import torch

from dorb_fairseq.products import fast_products
from scripts.benchmarks import common

_LIMIT = 80  # tokens of an output


def by_ours(sampler: Any, model: Any, count: int, batch: common.Batch) -> int:
    """Like the next one, it returns the number of tokens, with each output's last."""
    with torch.no_grad(), fast_products(torch.device("cpu")):
        policy = sampler.policy(model, batch, limits=torch.full_like(batch["id"], _LIMIT))
        return int(policy.is_real(policy.sample(count)).sum())


def by_peer(translator: Any, dictionary: Any, count: int, batch: common.Batch) -> int:
    ends = dictionary.pad(), dictionary.eos()
    rows = batch["net_input"]["src_tokens"].tolist()
    found = translator.translate_batch(
        [[dictionary[token] for token in row if token not in ends] for row in rows],
        beam_size=1,
        sampling_topk=0,
        num_hypotheses=count,
        max_decoding_length=_LIMIT,
    )
    return sum(len(tokens) + 1 for result in found for tokens in result.hypotheses)


def main() -> None:
    parser = common.make_parser(__doc__, batch=32)
    parser.add_argument("--peers", required=True, metavar="DIR", help="holds ctranslate2")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3, help="passes over seven batches")
    args = common.parse(parser)
    sys.path.append(args.peers)
    import ctranslate2

    task, model = common.load(args)
    sampler = common.build_criterion(task, "scst").sampler
    ways = {"ours": partial(by_ours, sampler, model.eval(), args.samples)}
    with tempfile.TemporaryDirectory() as scratch:
        languages = task.cfg.source_lang, task.cfg.target_lang
        converter = ctranslate2.converters.FairseqConverter(
            str(args.checkpoint), str(args.data), *languages
        )
        converter.convert(scratch, force=True)
        for kind in ("int8", "float32"):
            threads = torch.get_num_threads()
            translator = ctranslate2.Translator(scratch, compute_type=kind, intra_threads=threads)
            ways[kind] = partial(by_peer, translator, task.source_dictionary, args.samples)

    batches = common.spread_batches(task, args.batch, count=7)
    seconds: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for draw in ways.values():
        draw(batches[0])  # compiles kernels
    for batch in batches * args.repeats:
        for name, draw in ways.items():
            start = time.perf_counter()
            tokens[name] += draw(batch)
            seconds[name] += time.perf_counter() - start
    print(json.dumps({name: round(tokens[name] / seconds[name]) for name in ways}), "tokens/s")


if __name__ == "__main__":
    main()
