"""Times a `fairseq-train` command with and without --bf16.

    python -m scripts.benchmarks.precision DATA --user-dir dorb_fairseq --criterion dorb ...

The two take turns, so that a slow spell of the machine hits both. No bandit round is timed.
"""

import argparse
import json
import tempfile
from pathlib import Path

from scripts.benchmarks.training import NO_ROUNDS, STOCK, train


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--updates", type=int, default=12, help="at least 3")
    parser.add_argument("--turns", type=int, default=2)
    args, flags = parser.parse_known_args()
    for name, own in [("float32", []), ("bfloat16", ["--bf16"])] * args.turns:
        with tempfile.TemporaryDirectory() as scratch:
            result = train(STOCK, [*flags, *NO_ROUNDS.split(), *own], args.updates, Path(scratch))
        print(json.dumps({"run": name, **result}), flush=True)


if __name__ == "__main__":
    main()
