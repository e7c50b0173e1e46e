"""Prints a split of ASSET as JSON Lines: each sentence, and its simpler versions."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import read_lines

_VERSIONS = 10


def rows_of(corpus: Path, split: str) -> Iterator[str]:
    sources = list(read_lines(corpus / f"asset.{split}.orig"))
    versions = []
    for number in range(_VERSIONS):
        versions.append(list(read_lines(path := corpus / f"asset.{split}.simp.{number}")))
        if len(versions[-1]) != len(sources):
            raise DorbError(f"{path} has {len(versions[-1])} lines for {len(sources)} sentences")
    for source, *targets in zip(sources, *versions, strict=True):
        yield json.dumps({"source": source, "target": targets})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder with asset.valid.orig")
    parser.add_argument("split", choices=("valid", "test"))
    args = parser.parse_args()
    try:
        print(*rows_of(args.corpus, args.split), sep="\n")
    except DorbError as error:
        sys.exit(str(error))
