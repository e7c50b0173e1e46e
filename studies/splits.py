"""Makes the small corpora of the studies on summaries and questions, by seeded draws."""

import argparse
import filecmp
import json
import random
import shutil
import sys
from pathlib import Path

from dorb_fairseq.corpora.questions import unmarked
from dorb_fairseq.corpora.squad import read_squad
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import open_bytes, require_new, staged_folder, write_generated

_HELD_OUT_STORIES = {"valid": 300, "test": 500}
_QUESTIONS = {"dev": 500, "test": 1000}
_WORDS_AROUND_AN_ANSWER = 40


def split_stories(source: Path, out: Path) -> None:
    """A story that occurs twice is kept once, so no test story is trained on."""
    stories = list({path.read_bytes(): path for path in sorted(source.glob("*.story"))}.values())
    random.Random(0).shuffle(stories)
    splits = [name for name, count in _HELD_OUT_STORIES.items() for _ in range(count)]
    splits += ["train"] * (len(stories) - len(splits))
    drawn = {Path(split, story.name): story for story, split in zip(stories, splits, strict=True)}
    present = {path.relative_to(out) for path in out.glob("*/*.story")}
    if present == drawn.keys() and all(filecmp.cmp(out / name, drawn[name]) for name in drawn):
        return
    # Mixed with another draw, a story could be in two splits.
    with staged_folder(out, require_new) as folder:
        for name, story in drawn.items():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(story, folder / name)


def draw_questions(source: Path, out: Path) -> None:
    """Learned metrics are too slow on a CPU for the whole of the dev and test sets."""
    files = {}
    for split, count in _QUESTIONS.items():
        with open_bytes(next(source.glob(f"{split}-v1.1.json*"))) as file:
            corpus = json.load(file)
        paragraphs = [each for article in corpus["data"] for each in article["paragraphs"]]
        ids = [question["id"] for each in paragraphs for question in each["qas"]]
        kept = set(random.Random(0).sample(ids, count))
        for each in paragraphs:
            each["qas"] = [question for question in each["qas"] if question["id"] in kept]
        files[out / f"{split}.json"] = json.dumps(corpus).encode()
    write_generated(files, "this draw")


def tabulate_questions(source: Path, out: Path) -> None:
    """For `dorb tune`: Du's dev articles to train on, and draws from its test articles."""

    def rows(split: str) -> list[Example]:
        found = read_squad(list(source.glob(f"{split}-v1.1.json*")), None, _WORDS_AROUND_AN_ANSWER)
        return [x for x in found if isinstance(x, Example)]

    def line(example: Example) -> str:
        text = " ".join(unmarked(example.source).split())
        prompt = f"Context: {text} Answer: {example.extras['answer']} What is the question?"
        return json.dumps({"source": prompt, "target": example.references}) + "\n"

    held_out = rows("test")
    half, draw = len(held_out) // 2, random.Random(0).sample  # the halves share one article at most
    splits = {
        "train": rows("dev"),
        "valid": draw(held_out[:half], _QUESTIONS["dev"]),
        "test": draw(held_out[half:], _QUESTIONS["test"]),
    }
    files = {out / f"{name}.jsonl": "".join(map(line, x)).encode() for name, x in splits.items()}
    write_generated(files, "this draw")


if __name__ == "__main__":
    makers = {"stories": split_stories, "questions": draw_questions, "table": tabulate_questions}
    parser = argparse.ArgumentParser(prog="python -m studies.splits", description=__doc__)
    parser.add_argument("kind", choices=makers)
    parser.add_argument("source", type=Path, help="a folder of .story files, or of Du's split")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    try:
        makers[args.kind](args.source, args.out)
    except DorbError as error:
        sys.exit(str(error))
