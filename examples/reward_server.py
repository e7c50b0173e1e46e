"""A reward that runs as a program of its own: the share of an output's words that are not repeats.

fairseq-train ... --rewards "bleu,command:run='python examples/reward_server.py':name=variety"
"""

import json
import sys


def score(hypothesis: str, example: dict) -> float:
    words = hypothesis.lower().split()
    return len(set(words)) / len(words) if words else 0.0


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # Whatever else prints must not pass for a reply.
    # A model would be loaded here, once.
    for line in sys.stdin:
        request = json.loads(line)
        scores = list(map(score, request["hypotheses"], request["examples"]))
        print(json.dumps(scores), file=replies, flush=True)


if __name__ == "__main__":
    main()
