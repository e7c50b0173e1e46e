"""Prints each article's first three sentences, a line each: the floor known as lead-3."""

import argparse
from pathlib import Path

from dorb_fairseq.cli.options import add_encoding
from dorb_fairseq.corpora.cnndm import lead, read_cnndm
from dorb_fairseq.example import Example

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--test", type=Path, nargs="+", required=True)
parser.add_argument("--test-urls", type=Path)
add_encoding(parser)
args = parser.parse_args()
# From the corpus, since a prepared folder's articles are cut.
for story in read_cnndm(args.test, args.test_urls, args.encoding):
    if isinstance(story, Example):
        print(lead(story.source).replace("\n", " <n> "))
