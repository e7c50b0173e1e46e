"""The peers' side of mbr.py. Their own Python runs it, on a JSON file of candidates."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

Pick = Callable[[list[str]], str]


def timed(pick: Pick, groups: list[list[str]]) -> tuple[list[str], float]:
    """The choices, and the milliseconds for each input."""
    pick(["to warm", "it up"])
    start = time.perf_counter()
    return list(map(pick, groups)), 1000 * (time.perf_counter() - start) / len(groups)


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"  # fastchrf's, so that each gets one core
    import fastchrf
    import numpy as np
    from mbrs.decoders import DecoderMBR
    from mbrs.metrics import MetricBLEU, MetricChrF

    def by_mbrs(kind: type) -> Pick:
        decoder = DecoderMBR(DecoderMBR.Config(), kind(kind.Config(num_workers=1)))
        return lambda texts: decoder.decode(texts, texts).sentence[0]

    def by_fastchrf(texts: list[str]) -> str:
        return texts[np.mean(fastchrf.pairwise_chrf([texts], [texts])[0], axis=1).argmax()]

    groups = json.loads(Path(sys.argv[1]).read_bytes())
    for metric, peer, pick in (
        ("bleu", "mbrs", by_mbrs(MetricBLEU)),
        ("chrf", "mbrs", by_mbrs(MetricChrF)),
        ("chrf", "fastchrf", by_fastchrf),
    ):
        print(json.dumps([metric, peer, *timed(pick, groups)]))


if __name__ == "__main__":
    main()
