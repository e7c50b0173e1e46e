"""A paper's study: search on validation data, train the other seeds, then see the test set."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from itertools import product
from pathlib import Path

from studies.design import START, Method, PaperStudy, Study
from studies.stored import Record
from studies.workbench import Workbench


def conduct(study: PaperStudy, bench: Workbench, pool: Executor) -> Record:
    """Everything that the study's tables show, as JSON values."""
    start = pool.submit(validate, study, bench, START)
    trials = {
        (method, rate): pool.submit(_try_rate, study, bench, method, rate)
        for method, rate in product(study.methods, study.rates)
    }
    rows: dict[str, Record] = {START: {"valid": start.result()}}
    runs = {START: [pool.submit(_test, study, bench, START)]}
    greedy = {START: pool.submit(validate, study, bench, START, beam=1)}
    for method in study.methods:
        search = {rate: trials[method, rate].result() for rate in study.rates}
        best = max(search, key=lambda rate: study.judge(search[rate]))
        rows[method.name] = {
            "flags": study.training_flags(method, best, seed=1),
            "search": {f"{rate:g}": scores for rate, scores in search.items()},
            "rate": best,
        }
        chosen = run_name(method, best, seed=1)
        greedy[method.name] = pool.submit(validate, study, bench, chosen, beam=1)
        runs[method.name] = [
            pool.submit(_finish, study, bench, method, best, seed)
            for seed in range(1, method.seeds + 1)
        ]

    files = {}
    for name, pending in runs.items():
        files[name], rows[name]["runs"] = zip(*(run.result() for run in pending), strict=True)
        rows[name]["greedy"] = greedy[name].result()
    return {"rows": rows, "test": compare(study, bench, files, study.baseline)}


def compare(
    study: Study, bench: Workbench, files: Mapping[str, Sequence[str]], baseline: str
) -> Record:
    """Tests each row's outputs, a file for each seed, against those of the baseline."""
    systems = {name: f"{name}={','.join(outputs)}" for name, outputs in files.items()}
    arguments = ["--baseline", systems.pop(baseline), "--system", *systems.values()]
    arguments += ["--format", "json", *shlex.split(study.test_scoring)]
    return bench.dorb(f"{study.name}.comparison", ["compare", *arguments], "test", always=True)


def run_name(method: Method, rate: float, seed: int) -> str:
    return f"{method.name}-{rate:g}-{seed}"


def _try_rate(study: PaperStudy, bench: Workbench, method: Method, rate: float) -> Record:
    run = run_name(method, rate, seed=1)
    bench.train(run, study.training_flags(method, rate, seed=1))
    return validate(study, bench, run)


def validate(study: Study, bench: Workbench, run: str, **decoding: float) -> Record:
    outputs = bench.decode(run, "valid", **decoding)
    arguments = ["--hyp", outputs, "--json", *shlex.split(study.valid_scoring)]
    scores = bench.dorb(f"{Path(outputs).stem}.scores", ["score", *arguments], "valid")
    judged = {metric: scores[metric]["score"] for metric in study.judged_on}
    return {**judged, "words": bench.words(outputs)}


def _finish(
    study: PaperStudy, bench: Workbench, method: Method, rate: float, seed: int
) -> tuple[str, Record]:
    run = run_name(method, rate, seed)
    seconds = bench.train(run, study.training_flags(method, rate, seed)).seconds
    outputs, record = _test(study, bench, run)
    return outputs, {**record, "seconds": seconds, **_describe_arms(bench.rounds(run))}


def _test(study: PaperStudy, bench: Workbench, run: str) -> tuple[str, Record]:
    outputs = bench.decode(run, "test")
    return outputs, {"words": bench.words(outputs)}


def _describe_arms(rounds: list[Record]) -> Record:
    """How often each arm was drawn in a run's second half, and its chance at the end."""
    if not rounds:
        return {}
    later = Counter(line["arm"] for line in rounds[len(rounds) // 2 :])
    chances = rounds[-1]["probabilities"]
    return {"later_draws": {arm: later[arm] for arm in chances}, "last_chances": chances}
