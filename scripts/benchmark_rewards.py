"""Times our rewards beside the libraries', from tokens to numbers, on real rollout batches.

    python scripts/benchmark_rewards.py BASELINE

A batch is all that one rollout update scores, in the calls that the update makes. Each side sees
each batch once, after warming up on other sentences, and both are given the references as text.
The library then starts afresh on the distinct outputs alone, against our time for all of them.
"""

import argparse
import statistics
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from benchmark import spread_batches
from fairseq import checkpoint_utils, utils
from reward_libraries import CONTESTS, Library
from tabulate import tabulate

import dorb_fairseq
from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.criterions.scorer import Scorer
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.policy import Outputs
from dorb_fairseq.example import Example
from dorb_fairseq.rewards import Reward, load_reward

TOLERANCE = 1e-6  # ours are float32, and CIDEr-D goes up to 10

Row = tuple[int, torch.Tensor]  # an output's input, and its tokens without padding


class Rollouts(NamedTuple):
    examples: Sequence[Example]
    calls: list[Outputs]
    rows: list[Row]
    distinct: list[Row]


def draw_rollouts(criterion: Any, model: Any, batch: dict[str, Any]) -> Rollouts:
    with mock.patch.object(Scorer, "__call__", autospec=True, side_effect=Scorer.__call__) as spy:
        criterion(model, batch)
    calls = [call.args[1] for call in spy.call_args_list]
    # We read the symbols that pad the dictionary's size as <unk>. fairseq would print their names.
    dictionary = criterion.codec.dictionary
    read_as = torch.tensor(
        [dictionary.unk() if "madeupword" in s else i for i, s in enumerate(dictionary.symbols)]
    )
    rows = [
        (row, read_as[utils.strip_pad(tokens, dictionary.pad())])
        for outputs in calls
        for row, tokens in zip(outputs.inputs.tolist(), outputs.tokens, strict=True)
    ]
    distinct = {(row, *tokens.tolist()): (row, tokens) for row, tokens in rows}
    return Rollouts(criterion.codec.examples(batch), calls, rows, list(distinct.values()))


def time_ours(reader: Any, reward: Reward, batch: Rollouts) -> tuple[float, torch.Tensor]:
    start = time.perf_counter()
    score = Scorer(reader, batch.examples, {reward: 1.0}, ScstConfig(), Stopwatch())
    scores = torch.cat([score(outputs) for outputs in batch.calls])
    return time.perf_counter() - start, scores


def time_library(
    library: Library, dictionary: Any, examples: Sequence[Example], rows: list[Row]
) -> tuple[float, torch.Tensor]:
    start = time.perf_counter()
    texts = [dictionary.string(tokens, "sentencepiece") for _, tokens in rows]
    seconds = time.perf_counter() - start
    pairs = [library.prepare(t, examples[row]) for t, (row, _) in zip(texts, rows, strict=True)]
    start = time.perf_counter()
    scores = library.score(pairs)
    return seconds + time.perf_counter() - start, torch.tensor(scores, dtype=torch.float64)


def compare(name: str, reader: Any, training: list[Any], batches: list[Rollouts]) -> dict[str, Any]:
    """The first batch warms up. Speed-ups are medians over the others."""
    spec, lang, make_library = CONTESTS[name]
    reward = load_reward(spec, lang)
    reward.fit(training)
    library, afresh = make_library(training), make_library(training)
    seconds, gap = [], 0.0
    for batch in batches:
        ours, scores = time_ours(reader, reward, batch)
        theirs, expected = time_library(library, reader.dictionary, batch.examples, batch.rows)
        on_distinct, _ = time_library(afresh, reader.dictionary, batch.examples, batch.distinct)
        torch.testing.assert_close(scores.double(), expected, rtol=0, atol=TOLERANCE)
        gap = max(gap, float((scores - expected).abs().max()))
        seconds.append((ours, theirs, on_distinct))
    del seconds[0]
    return {
        "Reward": name,
        "Ours, ms": 1000 * statistics.median(ours for ours, _, _ in seconds),
        "Library, ms": 1000 * statistics.median(theirs for _, theirs, _ in seconds),
        "Speed-up": statistics.median(theirs / ours for ours, theirs, _ in seconds),
        "Worst batch": min(theirs / ours for ours, theirs, _ in seconds),
        "Distinct only": statistics.median(theirs / ours for ours, _, theirs in seconds),
        "Largest difference": gap,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("baseline", type=Path, help="see docs/performance.md")
    parser.add_argument("--batch", type=int, default=32, help="sentences an update")
    parser.add_argument("--batches", type=int, default=7)
    parser.add_argument("--rollouts", type=int, default=4)
    parser.add_argument("--rewards", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    args = parser.parse_args()
    folder = args.baseline / "multi30k"
    if not (folder / "checkpoint.pt").is_file():
        parser.error(f"{args.baseline} holds no multi30k/checkpoint.pt")

    dorb_fairseq.register()
    torch.manual_seed(1)
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(folder / "checkpoint.pt")], {"data": str(folder / "data-bin"), "dropout": 0.0}
    )
    # The length reward shares no cache with those that are timed.
    flags = Namespace(criterion="apdc", rewards="length", prior="none", rollouts=args.rollouts)
    criterion = task.build_criterion(flags)
    training = [example.references for example in criterion.codec.references("train")]
    task.load_dataset("valid")
    task.load_dataset("train")
    inputs = spread_batches(task.dataset("train"), args.batch, 1)
    inputs += spread_batches(task.dataset("valid"), args.batch, args.batches)
    batches = [draw_rollouts(criterion, model.train(), batch) for batch in inputs]

    outputs = sum(len(batch.rows) for batch in batches[1:])
    repeats = 1 - sum(len(batch.distinct) for batch in batches[1:]) / outputs
    print(f"{outputs / args.batches:,.0f} outputs a batch, of which {repeats:.0%} repeat another")
    results = [compare(name, criterion.codec, training, batches) for name in args.rewards]
    print(tabulate(results, "keys", floatfmt=[*[".1f"] * 6, ".0e"]))


if __name__ == "__main__":
    main()
