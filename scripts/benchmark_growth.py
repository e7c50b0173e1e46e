"""How an update's time and memory grow with its sizes, and what the prior adds.

    python scripts/benchmark_growth.py

The model has the baseline's shape and random weights, and never stops before the length limit. That
is the worst case, since no two rollouts agree. It needs Linux, and no data.
"""

import argparse
import json
import multiprocessing
import re
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.models.transformer import TransformerModel
from fairseq.tasks.translation import TranslationConfig, TranslationTask

import dorb_fairseq

USUAL = {"length": 16, "rollouts": 4, "batch": 32, "vocabulary": 4000}
SHAPE = {"layers": 2, "embed_dim": 192, "ffn_embed_dim": 512, "attention_heads": 4}


def build(length: int, batch: int, vocabulary: int) -> tuple[Any, Any, dict[str, Any]]:
    dictionary = Dictionary()
    for number in range(vocabulary - len(dictionary)):
        dictionary.add_symbol(f"▁w{number}")
    task = TranslationTask(TranslationConfig(target_lang="en"), dictionary, dictionary)
    task.max_output_length = length
    sizes = {f"{side}_{name}": x for side in ("encoder", "decoder") for name, x in SHAPE.items()}
    model = TransformerModel.build_model(
        Namespace(**sizes, share_all_embeddings=True, dropout=0), task
    )
    bias = torch.zeros(vocabulary).index_fill(0, torch.tensor(dictionary.eos()), -1e4)
    model.decoder.output_projection.bias = torch.nn.Parameter(bias)
    model.decoder.layers[-1].final_layer_norm.weight.data /= 10  # or it would repeat one token

    sides = torch.randint(dictionary.nspecial, vocabulary, (2, batch, length + 1))
    sides[..., -1] = dictionary.eos()
    lengths = [length + 1] * batch
    pairs = LanguagePairDataset(sides[0], lengths, dictionary, sides[1], lengths, dictionary)
    return task, model, pairs.collater([pairs[index] for index in range(batch)])


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10


def measure(flags: dict[str, Any], length: int, batch: int, vocabulary: int) -> dict[str, float]:
    """One update with Adam's step, in a process that has made a tiny one first."""
    dorb_fairseq.register()
    torch.manual_seed(1)
    for sizes in ((2, 2, 300), (length, batch, vocabulary)):
        idle = megabytes("VmRSS")
        task, model, sample = build(*sizes)
        criterion = task.build_criterion(Namespace(**flags))
        optimizer = torch.optim.Adam(model.parameters(), lr=0)
        sum(weight.sum() for weight in model.parameters()).backward()
        optimizer.step()  # so that Adam's state is there, as in every update but the first
        optimizer.zero_grad()
        criterion.update.freeze_start(model)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        start = time.perf_counter()
        criterion(model, sample)[0].backward()
        optimizer.step()
    seconds, peak = time.perf_counter() - start, megabytes("VmHWM")
    return {
        "seconds": round(seconds, 2),
        "peak_mb": round(peak),
        "over_idle_mb": round(peak - idle),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--factors", type=int, nargs="*", default=[3, 10])
    args = parser.parse_args()

    cases = [("apdc", "none", {})]
    cases += [("apdc", "none", {name: x * n}) for name, x in USUAL.items() for n in args.factors]
    for criterion in ("apdc", "scst"):
        cases += [(criterion, prior, {"vocabulary": 50_000}) for prior in ("none", "adaptive")]
    context = multiprocessing.get_context("fork")  # for a fresh peak, without importing again
    for criterion, prior, change in cases:
        sizes = USUAL | change
        flags = {"criterion": criterion, "prior": prior, "rollouts": sizes.pop("rollouts")}
        with ProcessPoolExecutor(1, context) as process:
            result = process.submit(measure, flags, **sizes).result()
        print(json.dumps({"criterion": criterion, "prior": prior, **change, **result}), flush=True)


if __name__ == "__main__":
    main()
