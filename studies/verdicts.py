"""The verdicts of `dorb tune` in studies/results/tune/, as the lines of a table."""

from dorb_fairseq.outcome import read_outcome
from studies import stored

HEADINGS = ("Job", "Metric", "Start", "Cross-entropy", "Tuned", "Change (95% interval)", "Verdict")
_TITLES = {
    "multi30k": "Multi30k",
    "squad": "SQuAD questions",
    "e2e": "E2E",
    "noise": "Multi30k, a reward of noise",
}


def lines(folder: str) -> list[list[str]]:
    rows = []
    for name, title in _TITLES.items():
        outcome = read_outcome(stored.RESULTS / folder / f"{name}.json")
        verdict = outcome.headline.partition(":")[0]
        for metric, x in outcome.metrics.items():
            low, high = (x.show(end, "+") for end in x.interval)
            scores = map(x.show, (x.start, x.cross_entropy, x.tuned))
            change = f"{x.show(x.tuned - x.start, '+')} ({low}, {high})"
            rows.append(
                [title, f"`{metric}`{'' if x.is_goal else ', kept'}", *scores, change, verdict]
            )
            title = verdict = ""
    return rows
