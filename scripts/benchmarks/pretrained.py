"""Times sampling and rollouts on a pretrained model beside transformers' own `generate`.

    python -m scripts.benchmarks.pretrained --data runs/t5/data --checkpoint CHECKPOINT

The checkpoint is of --arch hf_seq2seq, such as examples/pretrained/run.sh leaves in mle/.
Both sides decode only, with one model, and complete the same samples of at most --limit tokens.
`generate` gets one call for each prefix length, with all unfinished samples K times in its batch.
"""

import json
import time
from collections import Counter
from typing import Any

import torch
from transformers import GenerationConfig

from scripts.benchmarks import common


def generate(
    model: Any, sources: torch.Tensor, prefixes: torch.Tensor, limit: int, count: int
) -> int:
    """Samples `count` endings for each prefix [B, *], and returns how many tokens that took."""
    network, dictionary = model.network, model.decoder.dictionary
    pad, start = dictionary.pad(), network.config.decoder_start_token_id
    network.generation_config = GenerationConfig(  # without the model's own beams and penalties
        do_sample=True, top_k=0, num_return_sequences=count, max_length=limit + 1,
        pad_token_id=pad, eos_token_id=dictionary.eos(), decoder_start_token_id=start,
    )  # fmt: skip
    sources = sources.gather(1, (sources == pad).sort(dim=1, stable=True)[1])
    given = torch.nn.functional.pad(prefixes, (1, 0), value=start)
    outputs = network.generate(sources, attention_mask=sources != pad, decoder_input_ids=given)
    return int((outputs[:, given.size(1) :] != pad).sum())


@torch.no_grad()
def compare(
    model: Any, sampler: Any, batch: common.Batch, count: int
) -> dict[str, tuple[float, int]]:
    sources, policy = batch["net_input"]["src_tokens"], sampler.policy(model, batch)
    samples, limit = policy.sample(1), policy.rules.forced.size(1)
    real = policy.is_real(samples)

    def our_rollouts() -> int:
        chunks = common.draw_rollouts(sampler.policy(model, batch), samples, count)
        in_prefixes = count * int(real.nonzero()[:, 1].sum())
        return sum(int(policy.is_real(chunk).sum()) for chunk in chunks) - in_prefixes

    jobs = {
        "samples, generate": lambda: generate(model, sources, samples.tokens[:, :0], limit, count),
        "samples, ours": lambda: int(
            policy.is_real(sampler.policy(model, batch).sample(count)).sum()
        ),
        "rollouts, generate": lambda: sum(
            generate(model, sources[going], samples.tokens[going, :step], limit, count)
            for step, going in enumerate(real.T)
        ),
        "rollouts, ours": our_rollouts,
    }
    results = {}
    for name, job in jobs.items():
        start, tokens = time.perf_counter(), job()
        results[name] = (time.perf_counter() - start, tokens)
    return results


def main() -> None:
    parser = common.make_parser(__doc__, batch=4, has_default_model=False)
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--rollouts", type=int, default=4)
    parser.add_argument("--limit", type=int, default=100)
    args = common.parse(parser)
    task, model = common.load(args)
    batches = common.spread_batches(task, args.batch, args.batches)

    task.max_output_length = args.limit
    sampler = common.build_criterion(task, "scst").sampler
    seconds: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for batch in batches:
        for name, (taken, made) in compare(model.eval(), sampler, batch, args.rollouts).items():
            seconds[name] += taken
            tokens[name] += made
    for name, total in seconds.items():
        print(json.dumps({"job": name, "seconds": round(total, 2), "new_tokens": tokens[name]}))


if __name__ == "__main__":
    main()
