"""Save folders of simulated runs, driven by the real schedules."""

import json
import random

from msgspec import convert

from dorb_fairseq.records import Progress, RoundRecord
from dorb_fairseq.report.run import Run
from dorb_fairseq.schedules import Settings
from dorb_fairseq.schedules.curriculum import Curriculum, load_schedule

START = {"bleu": 0.30, "chrf": 0.55}
NOISE = 0.0035  # so that a score moves about half a point between rounds

OUTPUT = {
    "source": "Zwei Hunde spielen im Schnee.",
    "references": ["Two dogs play in the snow."],
    "before": "Two dogs are in the snow.",
    "after": "Two dogs play in the snow.",
}
CREDIT = {
    "source": "Ein Hund rennt.",
    "reference": "A dog runs.",
    "reward": 0.4,
    "baseline": 0.5,
    "tokens": ["A", " dog", " sits", ".", "</s>"],
    "advantages": [0.0, 0.1, -0.2, 0.0, 0.0],
    "prior_weights": [1.0, 0.61, 2.72, 1.0, 1.0],
}


def simulate(
    count,
    effects=None,
    *,
    schedule="sm",
    start=START,
    drift=0.0,
    seed=1,
    agreement=None,
    **settings,
):
    """The lines of a log. A round on an arm adds `effects[arm][metric]` to each metric."""
    if agreement:
        settings |= {"feedback": "agreement", "metrics": tuple(agreement)}
    noise = random.Random(seed)
    settings = {"arms": tuple(start), "metrics": tuple(start), "seed": seed, **settings}
    curriculum = Curriculum(load_schedule(schedule, Settings(**settings)))
    levels = dict(start)

    def measure():
        return {metric: level + noise.gauss(0, NOISE) for metric, level in levels.items()}

    curriculum.start(measure(), agreement)
    lines = []
    for number in range(1, count + 1):
        for arm, weight in curriculum.weights(10 * number - 1).items():
            for metric, effect in (effects or {}).get(arm, {}).items():
                levels[metric] += weight * effect
        length = 18 * (1 + drift * number / count) + noise.gauss(0, 0.25)
        line = curriculum.finish_round(10 * number, measure(), agreement)
        lines.append({"format_version": 1, **line, "length": length, "start_length": 18.0})
    return lines


def save(folder, lines, **progress):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bandit.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    if progress:
        (folder / "progress.json").write_text(json.dumps({"format_version": 1, **progress}))
    return folder


def as_run(lines, name="run", **progress):
    return Run(name, convert(lines, list[RoundRecord]), convert(progress, Progress))
