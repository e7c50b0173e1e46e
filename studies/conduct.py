"""The rules: search on validation data, train the other seeds, and only then see the test set."""

import shlex
from collections import Counter
from concurrent.futures import Executor
from itertools import product
from pathlib import Path
from typing import Any

from studies.design import Method, Study
from studies.workbench import Workbench

Record = dict[str, Any]


def conduct(study: Study, bench: Workbench, pool: Executor) -> Record:
    """Everything that the study's tables show, as JSON values."""
    start = pool.submit(_validate, study, bench, "mle")
    trials = {
        (method, rate): pool.submit(_try_rate, study, bench, method, rate)
        for method, rate in product(study.methods, study.rates)
    }
    rows: dict[str, Record] = {"mle": {"valid": start.result()}}
    runs = {"mle": [pool.submit(_test, study, bench, "mle")]}
    greedy = {"mle": pool.submit(_validate, study, bench, "mle", is_greedy=True)}
    for method in study.methods:
        search = {rate: trials[method, rate].result() for rate in study.rates}
        best = max(search, key=lambda rate: study.judge(search[rate]))
        rows[method.name] = {
            "flags": study.training_flags(method, best, seed=1),
            "search": {f"{rate:g}": scores for rate, scores in search.items()},
            "rate": best,
        }
        chosen = _run_name(method, best, seed=1)
        greedy[method.name] = pool.submit(_validate, study, bench, chosen, is_greedy=True)
        runs[method.name] = [
            pool.submit(_finish, study, bench, method, best, seed)
            for seed in range(1, method.seeds + 1)
        ]

    files = {}
    for name, pending in runs.items():
        outputs, rows[name]["runs"] = zip(*(run.result() for run in pending), strict=True)
        rows[name]["greedy"] = greedy[name].result()
        files[name] = f"{name}={','.join(outputs)}"
    arguments = ["--baseline", files.pop(study.methods[0].name), "--system", *files.values()]
    arguments += ["--split", study.split, "--format", "json", *shlex.split(study.test_scoring)]
    return {"rows": rows, "test": bench.dorb("comparison", ["compare", *arguments])}


def _run_name(method: Method, rate: float, seed: int) -> str:
    return f"{method.name}-{rate:g}-{seed}"


def _try_rate(study: Study, bench: Workbench, method: Method, rate: float) -> Record:
    run = _run_name(method, rate, seed=1)
    bench.train(run, study.training_flags(method, rate, seed=1))
    return _validate(study, bench, run)


def _validate(study: Study, bench: Workbench, run: str, is_greedy: bool = False) -> Record:
    outputs = bench.decode(run, "valid", is_greedy)
    arguments = ["--hyp", outputs, "--split", "valid", "--json", *shlex.split(study.valid_scoring)]
    scores = bench.dorb(f"{Path(outputs).stem}.scores", ["score", *arguments])
    judged = {metric: scores[metric]["score"] for metric in study.judged_on}
    return {**judged, "words": bench.words(outputs, "valid")}


def _finish(
    study: Study, bench: Workbench, method: Method, rate: float, seed: int
) -> tuple[str, Record]:
    run = _run_name(method, rate, seed)
    seconds = bench.train(run, study.training_flags(method, rate, seed))
    outputs, record = _test(study, bench, run)
    return outputs, {**record, "seconds": seconds, **_describe_arms(bench.rounds(run))}


def _test(study: Study, bench: Workbench, run: str) -> tuple[str, Record]:
    outputs = bench.decode(run, study.split)
    return outputs, {"words": bench.words(outputs, study.split)}


def _describe_arms(rounds: list[Record]) -> Record:
    """How often each arm was drawn in a run's second half, and its chance at the end."""
    if not rounds:
        return {}
    later = Counter(line["arm"] for line in rounds[len(rounds) // 2 :])
    chances = rounds[-1]["probabilities"]
    return {"later_draws": {arm: later[arm] for arm in chances}, "last_chances": chances}
