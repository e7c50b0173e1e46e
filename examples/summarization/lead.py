"""Prints the first three sentences of each test article in a prepared folder, a line each."""

import sys
from pathlib import Path

from dorb_fairseq.corpora.cnndm import lead
from dorb_fairseq.prepared import read_examples

for example in read_examples(Path(sys.argv[1]), "test"):
    print(lead(example.source).replace("\n", " <n> "))
