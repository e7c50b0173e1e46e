"""Which plots a report has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

from matplotlib.figure import Figure

from dorb_fairseq.report import drawing
from dorb_fairseq.report.metrics import DASHES, LENGTH, Metric
from dorb_fairseq.report.run import Run

# Paul Tol's muted colours: safe too, and not to be mistaken for those of the rewards.
_RUN_COLOURS = ("#332288", "#999933", "#882255", "#44aa99", "#cc6677", "#117733", "#aa4499")


@dataclass(frozen=True)
class Chart:
    name: str  # for its file
    title: str
    draw: Callable[[Figure], None]


def validation_charts(run: Run, metrics: Mapping[str, Metric]) -> list[Chart]:
    draw = partial(drawing.draw_score, choices=arm_choices(run), arms=metrics)
    shown = [(f"score-{name}", series, metrics[name]) for name, series in run.scores.items()]
    return [
        Chart(name, metric.label, partial(draw, series=series, metric=metric))
        for name, series, metric in [*shown, ("length", run.length, LENGTH)]
        if series
    ]


def schedule_charts(run: Run, metrics: Mapping[str, Metric]) -> list[Chart]:
    """The first gives the overview. There is none for a schedule that never changes."""
    draw = partial(drawing.draw_probabilities, arms=metrics)
    if not run.children:
        single = partial(draw, probabilities=run.probabilities, choices=arm_choices(run))
        chart = Chart("probabilities", "Chance of each reward", single)
        return [chart] if run.probabilities_move else []
    controller = partial(
        drawing.draw_controller,
        choices=[(r.update, r.child) for r in run.rounds],
        children={child: metrics[child] for child in run.children},
    )
    charts = [Chart("controller", "The controller's choices", controller)]
    for child, probabilities in run.children.items():
        drawn = [(r.update, r.arm if r.child == child else None) for r in run.rounds]
        own = partial(draw, probabilities=probabilities, choices=drawn)
        charts.append(Chart(f"child-{child}", f"The child for {metrics[child].label}", own))
    return charts


def time_charts(run: Run) -> list[Chart]:
    seconds = {part: spent for part, spent in run.progress.seconds.items() if spent}
    title = f"Where {drawing.duration(sum(seconds.values()))} went"
    return [Chart("time", title, partial(drawing.draw_time, seconds=seconds))] if seconds else []


def comparison_charts(runs: Sequence[Run], metrics: Mapping[str, Metric]) -> list[Chart]:
    looks = run_looks(runs)
    shown = [
        (f"score-{name}", metric, [(looks[run], run.scores.get(name)) for run in runs])
        for name, metric in metrics.items()
    ]
    shown.append(("length", LENGTH, [(looks[run], run.length) for run in runs]))
    return [
        Chart(f"compare-{name}", metric.label, partial(drawing.draw_runs, metric=metric, runs=had))
        for name, metric, lines in shown
        if (had := [(look, series) for look, series in lines if series])
    ]


def run_looks(runs: Sequence[Run]) -> dict[Run, Metric]:
    looks = zip(runs, cycle(_RUN_COLOURS), cycle(DASHES))
    return {run: Metric(run.name, colour, dashes) for run, colour, dashes in looks}


def arm_choices(run: Run) -> drawing.Choices:
    """Empty unless whole rounds were given to one of several rewards."""
    if len(run.probabilities) < 2 or run.switches_every_update:
        return []
    return [(r.update, r.arm) for r in run.rounds] if any(r.arm for r in run.rounds) else []
