"""Turns the sums that batches report into the values in fairseq's log."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from fairseq import metrics, utils

from dorb_fairseq.records import RoundRecord
from dorb_fairseq.training.reward_set import RewardSet
from dorb_fairseq.training.stopwatch import Stopwatch

# Each logged mean, and the count it is taken over. Losses are in bits, as fairseq's own.
_LOSSES = {
    "loss": "sample_size",
    "nll_loss": "ntokens",
    "rl_loss": "sample_size",
    "prior_kl": "sample_size",
}
_MEANS = {
    **dict.fromkeys(("sample_reward", "baseline", "advantage"), "samples"),
    **dict.fromkeys(("sample_len", "prefix_len", "unfinished", "start_kl"), "samples"),
    "transport": "ntokens",
}


def log_means(outputs: Sequence[dict[str, Any]]) -> None:
    sums = _add_up(outputs)
    for name, count in _LOSSES.items():
        if name in sums and sums[count]:
            metrics.log_scalar(name, sums[name] / sums[count] / math.log(2), sums[count], round=4)
    if "nll_loss" in sums:
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))
    if total := sums["total"]:
        metrics.log_scalar("accuracy", 100 * sums["n_correct"] / total, total, round=3)
    for name, count in _MEANS.items():
        if name in sums and sums[count]:
            metrics.log_scalar(name, sums[name] / sums[count], sums[count], round=4)


def validation_sums(rewards: RewardSet, found: Sequence[np.ndarray]) -> dict[str, float]:
    """The arrays of `decode_and_score` as single numbers, which fairseq can add up."""
    (tokens, cut), *totals = (rows.sum(0).tolist() for rows in found)
    sums = {"_outputs": len(found[0]), "_output_tokens": tokens, "_outputs_cut": cut}
    for name, own in zip(rewards.by_name, totals, strict=True):
        sums |= {f"_statistic/{name}/{index}": total for index, total in enumerate(own)}
    return {key: float(value) for key, value in sums.items()}


def log_validation_scores(outputs: Sequence[dict[str, Any]], rewards: RewardSet) -> None:
    """Corpus scores are not means of batch scores, so statistics are summed and scored last."""
    sums = _add_up(outputs)
    if not (count := sums["_outputs"]):
        return
    metrics.log_scalar("output_len", sums["_output_tokens"] / count, count, round=2)
    metrics.log_scalar("unfinished", sums["_outputs_cut"] / count, count, round=4)
    for key, total in sums.items():
        if key.startswith("_statistic/"):
            metrics.log_scalar_sum(key, total)

    def totals(name: str, meters: Any) -> np.ndarray:
        indices = range(rewards.by_name[name].num_statistics)
        return np.array([float(meters[f"_statistic/{name}/{index}"].sum) for index in indices])

    def printed(name: str, meters: Any) -> float:
        return round(float(rewards.by_name[name].reported_scores(totals(name, meters)[None])[0]), 4)

    def mean(meters: Any) -> float:
        scores = {name: r.corpus_score(totals(name, meters)) for name, r in rewards.by_name.items()}
        return round(rewards.mean(scores, rewards.arms), 4)

    for name in rewards.by_name:
        metrics.log_derived(f"reward_{name}", partial(printed, name))
    metrics.log_derived("reward_mean", mean)


def log_round(line: RoundRecord, scores: Mapping[str, float], stopwatch: Stopwatch) -> None:
    """Puts the latest round among the training values, which dashboards receive."""
    children, chances = line.children or {}, line.probabilities
    series = {"round_output_len": line.length, "validation_share": stopwatch.share("validation")}
    for prefix, values in (
        ("round", scores),
        ("scaled", line.scaled),
        ("probability", chances),
        ("arm", {arm: float(line.arm in (arm, None) and p > 0) for arm, p in chances.items()}),
        ("child", {child: float(child == line.child) for child in children}),
        *((f"child_{child}_probability", p) for child, p in children.items()),
        *((f"agreement_{metric}", cosines) for metric, cosines in line.agreement.items()),
        ("multiplier", line.multipliers),
        ("seconds", stopwatch.seconds),
    ):
        series |= {f"{prefix}_{name}": value for name, value in values.items()}
    for name, value in series.items():
        metrics.log_scalar(name, value, weight=0, priority=2000, round=4)  # the latest, no mean


def _add_up(outputs: Sequence[dict[str, Any]]) -> Any:
    sums: Counter[str] = Counter()
    for output in outputs:
        sums.update({key: float(value) for key, value in output.items()})
    return sums
