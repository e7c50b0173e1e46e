"""CTranslate2's side of sampling.py, which gives it a job as JSON. It prints tokens a second.

It has a process to itself, since its threads and torch's slow each other down.
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace


def main() -> None:
    job = SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text()))
    sys.path.append(job.peers)
    sys.modules["torch"] = sys.modules["transformers"] = None  # only its converters need them
    import ctranslate2

    kind, workers = sys.argv[2], int(sys.argv[3])
    translator = ctranslate2.Translator(
        job.model, compute_type=kind, inter_threads=workers, intra_threads=job.cores // workers
    )

    def draw(batch: list[list[str]]) -> int:
        found = translator.translate_batch(
            batch,
            max_batch_size=-(-len(batch) // workers),
            beam_size=1,
            sampling_topk=0,
            num_hypotheses=job.samples,
            max_decoding_length=job.limit,
        )
        return sum(len(tokens) + 1 for result in found for tokens in result.hypotheses)

    sum(map(draw, job.batches))
    start = time.perf_counter()
    print(sum(map(draw, job.batches * job.repeats)) / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
