"""Makes the small corpora of the studies on summaries and questions, by seeded draws."""

import argparse
import filecmp
import json
import random
import shutil
import sys
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes, require_new, staged_folder, write_generated

_HELD_OUT_STORIES = {"valid": 300, "test": 500}
_QUESTIONS = {"dev": 500, "test": 1000}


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


if __name__ == "__main__":
    makers = {"stories": split_stories, "questions": draw_questions}
    parser = argparse.ArgumentParser(prog="python -m studies.splits", description=__doc__)
    parser.add_argument("kind", choices=makers)
    parser.add_argument("source", type=Path, help="a folder of .story files, or of Du's split")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    try:
        makers[args.kind](args.source, args.out)
    except DorbError as error:
        sys.exit(str(error))
