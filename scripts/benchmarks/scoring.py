"""Times `dorb score` against rouge-score, and `dorb compare`.

    python -m scripts.benchmarks.scoring [TEXT...]

TEXT is English text, a sentence a line, and by default generated. Summaries are made from it by
dropping and swapping words. Each contender runs in a process of its own, whose start-up counts.
"""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

from dorb_fairseq.cli.options import add_encoding
from dorb_fairseq.files import read_lines
from scripts.benchmarks import corpus
from scripts.benchmarks.processes import Finished, run_dorb, run_python

SUMMARIES = 11_490  # as in CNN/DailyMail's test set
SENTENCES = 3_000

ROUGE_SCORE = """
import json, sys
from rouge_score.rouge_scorer import RougeScorer
names = ["rouge1", "rouge2", "rougeLsum"]
scorer = RougeScorer(names, use_stemmer=True)
outputs, references = ([line.replace("<n>", "\\n") for line in open(f)] for f in sys.argv[1:])
rows = list(map(scorer.score, references, outputs))
print(json.dumps({n: {"score": 100 * sum(r[n].fmeasure for r in rows) / len(rows)} for n in names}))
"""


def garble(sentence: str, rng: random.Random) -> str:
    words = sentence.split()
    return " ".join(
        w if rng.random() < 0.6 else rng.choice(words) for w in words if rng.random() < 0.9
    )


def write(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def show(label: str, run: Finished) -> tuple[float, dict]:
    """Prints and returns the process time, and returns the JSON that the program printed."""
    print(f"{label:<44}{run.cpu_seconds:7.1f} s{run.peak_megabytes:7.0f} MB")
    return run.cpu_seconds, json.loads(run.printed)


def time_rouge(sentences: list[str], count: int, folder: Path, rng: random.Random) -> None:
    summaries = [rng.sample(sentences, 3) for _ in range(count)]
    references = write(folder / "summaries", list(map("<n>".join, summaries)))
    garbled = ["<n>".join(garble(s, rng) for s in reversed(summary)) for summary in summaries]
    outputs = write(folder / "outputs", garbled)
    words = sum(len(sentence.split()) for summary in summaries for sentence in summary)
    print(f"{count:,} summaries, with references of {words / count:.0f} words")
    score = ["score", "--hyp", outputs, "--ref", references, "--protocol", "cnndm", "--json"]
    _, our_scores = show("dorb score, compiling if need be", run_dorb(*score))
    ours = statistics.median(show("dorb score", run_dorb(*score))[0] for _ in range(3))
    theirs, their_scores = show("rouge-score", run_python("-c", ROUGE_SCORE, outputs, references))
    pairs = zip(our_scores.values(), their_scores.values(), strict=True)
    gap = max(abs(one["score"] - other["score"]) for one, other in pairs)
    print(f"{theirs / ours:.1f} times faster; the scores differ by at most {gap:.0e}\n")


def time_bootstrap(sentences: list[str], folder: Path, rng: random.Random) -> None:
    sentences = rng.choices(sentences, k=SENTENCES)
    files = [write(folder / f"seed{n}", [garble(s, rng) for s in sentences]) for n in range(6)]
    baseline, system = (",".join(map(str, seeds)) for seeds in (files[:3], files[3:]))
    compare = ["compare", "--baseline", f"a={baseline}", "--system", f"b={system}"]
    compare += ["--ref", write(folder / "sentences", sentences), "--metrics", "bleu,chrf,rouge_l"]
    print(f"{SENTENCES:,} sentences, 2 systems of 3 seeds, 3 metrics, 1,000 resamples")
    show("dorb compare, compiling if need be", run_dorb(*compare, "--format", "json"))
    show("dorb compare", run_dorb(*compare, "--format", "json"))


def main() -> None:
    parser = argparse.ArgumentParser(description="Times dorb score and dorb compare.")
    parser.add_argument("text", type=Path, nargs="*", help="English text, a sentence a line")
    parser.add_argument("--summaries", type=int, default=SUMMARIES)
    add_encoding(parser)
    args = parser.parse_args()
    lines = (line.strip() for path in args.text for line in read_lines(path, args.encoding))
    if not args.text:
        pieces = (source for source, _ in corpus.pairs(20_000, seed=1))
        lines = (text.replace(" ", "").replace("▁", " ").strip() for text in pieces)
    sentences = [line for line in lines if 8 <= len(line.split()) <= 30]
    with tempfile.TemporaryDirectory() as folder:
        time_rouge(sentences, args.summaries, Path(folder), random.Random(0))
        time_bootstrap(sentences, Path(folder), random.Random(0))


if __name__ == "__main__":
    main()
