"""Makes the small corpora of the studies on summaries and questions, by seeded draws."""

import argparse
import json
import random
import shutil
from pathlib import Path

from dorb_fairseq.files import open_bytes

_HELD_OUT_STORIES = {"valid": 300, "test": 500}
_QUESTIONS = {"dev": 500, "test": 1000}


def split_stories(source: Path, out: Path) -> None:
    """A story that occurs twice is kept once, so no test story is trained on."""
    stories = list({path.read_bytes(): path for path in sorted(source.glob("*.story"))}.values())
    random.Random(0).shuffle(stories)
    splits = [name for name, count in _HELD_OUT_STORIES.items() for _ in range(count)]
    splits += ["train"] * (len(stories) - len(splits))
    for story, split in zip(stories, splits, strict=True):
        (out / split).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(story, out / split / story.name)


def draw_questions(source: Path, out: Path) -> None:
    """Learned metrics are too slow on a CPU for the whole of the dev and test sets."""
    out.mkdir(parents=True, exist_ok=True)
    for split, count in _QUESTIONS.items():
        with open_bytes(next(source.glob(f"{split}-v1.1.json*"))) as file:
            corpus = json.load(file)
        paragraphs = [each for article in corpus["data"] for each in article["paragraphs"]]
        ids = [question["id"] for each in paragraphs for question in each["qas"]]
        kept = set(random.Random(0).sample(ids, count))
        for each in paragraphs:
            each["qas"] = [question for question in each["qas"] if question["id"] in kept]
        (out / f"{split}.json").write_text(json.dumps(corpus))


if __name__ == "__main__":
    makers = {"stories": split_stories, "questions": draw_questions}
    parser = argparse.ArgumentParser(prog="python -m studies.splits", description=__doc__)
    parser.add_argument("kind", choices=makers)
    parser.add_argument("source", type=Path, help="a folder of .story files, or of Du's split")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    makers[args.kind](args.source, args.out)
