"""Prints each test source of a prepared folder with its mark moved to other words, at random.

The text and the mark's length stay, so whatever changes in a question is owed to the mark.
"""

import random
import re
import sys
from pathlib import Path

from dorb_fairseq.prepared import read_examples

rng = random.Random(0)
for example in read_examples(Path(sys.argv[1]), "test"):
    before, answer, after = map(str.split, re.split("</?answer>", example.source))
    words, length = [*before, *answer, *after], len(answer)
    others = [start for start in range(len(words) - length + 1) if start != len(before)]
    start = rng.choice(others or [len(before)])
    moved = ["<answer>", *words[start : start + length], "</answer>"]
    print(*words[:start], *moved, *words[start + length :])
