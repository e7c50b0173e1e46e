"""Turns the sums that batches report into the values in fairseq's log."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from fairseq import metrics, utils

from dorb_fairseq.criterions.reward_set import RewardSet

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


def log_validation_scores(outputs: Sequence[dict[str, Any]], rewards: RewardSet) -> None:
    """Corpus scores are not means of batch scores, so statistics are summed and scored last."""
    sums = _add_up(outputs)
    if not (count := sums["_outputs"]):
        return
    metrics.log_scalar("output_len", sums["_output_tokens"] / count, count, round=2)
    metrics.log_scalar("unfinished", sums["_outputs_cut"] / count, count, round=4)
    keys = [key for key in sums if key.startswith("_statistic/")]
    for key in keys:
        metrics.log_scalar_sum(key, sums[key])

    def totals(name: str, meters: Any) -> np.ndarray:
        return rewards.totals(name, {key: meters[key].sum for key in keys})

    def printed(name: str, meters: Any) -> float:
        return round(float(rewards.by_name[name].reported_scores(totals(name, meters)[None])[0]), 4)

    def mean(meters: Any) -> float:
        scores = {name: r.corpus_score(totals(name, meters)) for name, r in rewards.by_name.items()}
        return round(rewards.mean(scores, rewards.arms), 4)

    for name in rewards.by_name:
        metrics.log_derived(f"reward_{name}", partial(printed, name))
    metrics.log_derived("reward_mean", mean)


def log_round(line: Mapping[str, Any], seconds: Mapping[str, float], share: float) -> None:
    """Puts the latest round among the training values, which dashboards receive."""
    arms = list(line["probabilities"])
    series = {"round_output_len": line["length"], "validation_share": share}
    for prefix, values in (
        ("round", line["scores"]),
        ("scaled", line["scaled"]),
        ("probability", line["probabilities"]),
        ("arm", {arm: float(line["arm"] in (arm, None)) for arm in arms}),
        ("child", {child: float(child == line["child"]) for child in line.get("children", ())}),
        *((f"child_{child}_probability", p) for child, p in line.get("children", {}).items()),
        ("seconds", seconds),
    ):
        series |= {f"{prefix}_{name}": value for name, value in values.items()}
    for name, value in series.items():
        metrics.log_scalar(name, value, weight=0, priority=2000, round=4)  # the latest, no mean


def _add_up(outputs: Sequence[dict[str, Any]]) -> Any:
    sums: Counter[str] = Counter()
    for output in outputs:
        sums.update({key: float(value) for key, value in output.items()})
    return sums
