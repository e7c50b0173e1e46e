"""The rules of a timed study, which runs in pieces and stores each method as it finishes."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

from studies import stored
from studies.conduct import compare, run_name, validate
from studies.design import START, TimedMethod, TimedStudy
from studies.stored import Record
from studies.workbench import Workbench

EARLY_ROUND = 30  # by which a bandit should have found a harmful arm


def conduct_timed(
    study: TimedStudy,
    bench: Workbench,
    pool: Executor,
    names: Sequence[str] | None,
    baseline: str | None,
) -> None:
    """Runs the named methods, or all, and tests them against the `baseline` if there is one.

    That row is run too, since a comparison is paired.
    """
    wanted = list(map(study.method, names or ()))
    wanted = wanted or [x for x in study.methods if x.name != study.baseline or not baseline]
    wanted += [x for x in study.methods if x.name == baseline]
    rows: dict[str, Record] = {START: {"runs": [_search_penalty(study, bench, START)]}}
    _store_row(study, START, rows[START])
    models = {START: [START]}
    for method in (method for method in study.methods if method in wanted):
        rate, search = _search_rate(study, bench, pool, method)
        seeds = range(1, method.seeds + 1)
        rows[method.name] = {
            "flags": study.training_flags(method, rate, seed=1),
            "search": search,
            "rate": rate,
            "runs": list(pool.map(partial(_run, study, bench, method, rate), seeds)),
        }
        _store_row(study, method.name, rows[method.name])
        models[method.name] = [run_name(method, rate, seed) for seed in seeds]
    if not baseline:
        return

    def test(model: str, run: Record) -> str:
        outputs = bench.decode(model, "test", lenpen=run["penalty"])
        run["words"] = bench.words(outputs)
        return outputs

    files = {name: list(pool.map(test, models[name], row["runs"])) for name, row in rows.items()}
    comparison: Record = compare(study, bench, files, baseline) | {"baseline": study.baseline}
    record = stored.load(study.name)
    for metric, found in comparison["metrics"].items():
        earlier = record.get("test", {}).get("metrics", {}).get(metric, {}).get("systems", {})
        if baseline == study.baseline:
            found["systems"] = earlier | found["systems"]
        else:  # a stored test against the study's own baseline says more
            marked = {name: x | {"against": baseline} for name, x in found["systems"].items()}
            found["systems"] = marked | earlier
    stored.save(study.name, {"rows": record["rows"] | rows, "test": comparison})


def _search_rate(
    study: TimedStudy, bench: Workbench, pool: Executor, method: TimedMethod
) -> tuple[float, dict[str, Record]]:
    """The rate that validation picks, and the first seed's run at each rate."""
    rates = method.rates or [_search_rate(study, bench, pool, study.method(method.rate_of))[0]]
    try_rate = partial(_run, study, bench, method, seed=1)
    runs: dict[float, Record] = {}
    # In a new work folder the losing rates need no training, if the winner repeats its scores.
    for source in filter(None, [study.name, study.extends]):
        row = stored.load(source)["rows"].get(method.name, {})
        if (
            (rate := row.get("rate")) in rates
            and row["flags"] == study.training_flags(method, rate, seed=1)
            and _outcome(row["runs"][0]) == _outcome(try_rate(rate))
        ):
            runs |= {float(x): run for x, run in row["search"].items()}
    missing = [rate for rate in rates if rate not in runs]
    runs |= zip(missing, pool.map(try_rate, missing), strict=True)
    best = max(rates, key=lambda rate: study.judge(at_best_penalty(runs[rate])))
    return best, {f"{rate:g}": runs[rate] for rate in rates}


def at_best_penalty(run: Record) -> Record:
    """A run's validation scores."""
    return run["valid"][f"{run['penalty']:g}"]


def _run(
    study: TimedStudy, bench: Workbench, method: TimedMethod, rate: float, seed: int
) -> Record:
    name = run_name(method, rate, seed)
    seconds = bench.train(name, study.training_flags(method, rate, seed)).cpu_seconds
    verdict = bench.verdict(name)
    record = {
        "cpu_seconds": seconds,
        "kept": {"update": verdict["kept"], "is_average": verdict.get("is_average_kept", False)},
        "candidates": verdict["candidates"],
        **_search_penalty(study, bench, name),
    }
    if (chances := [line["probabilities"] for line in bench.rounds(name)]) and len(chances[0]) > 1:
        record["last_chances"] = chances[-1]
        if len(chances) >= EARLY_ROUND:
            record["early_chances"] = chances[EARLY_ROUND - 1]
    return record


def _search_penalty(study: TimedStudy, bench: Workbench, run: str) -> Record:
    valid = {f"{x:g}": validate(study, bench, run, lenpen=x) for x in study.penalties}
    best = max(study.penalties, key=lambda x: study.judge(valid[f"{x:g}"]))
    return {"valid": valid, "penalty": best}


def _outcome(run: Record) -> Record:
    """What a repeated run has in common with the stored one."""
    return stored.rounded({key: run.get(key) for key in ("valid", "candidates")})


def _store_row(study: TimedStudy, name: str, row: Record) -> None:
    """Stored test scores stay for as long as they are those of the row's models."""
    record = stored.load(study.name)  # anew, since another process may have added a row
    earlier = record["rows"].get(name, {"runs": []})
    if list(map(_outcome, earlier["runs"])) == list(map(_outcome, row["runs"])):
        row = row | {"runs": earlier["runs"]}
    else:
        for found in record.get("test", {}).get("metrics", {}).values():
            found["systems"].pop(name, None)
    record["rows"][name] = row
    stored.save(study.name, record)
