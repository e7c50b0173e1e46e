"""Trains a paraphrase classifier on Quora's question pairs, for the `qpp` reward.

    python scripts/train_paraphrase.py PAIRS... --out DIR [--model NAME_OR_FOLDER]

PAIRS are tables with a header: Quora's own release, GLUE's QQP, or any with the columns
sentence1, sentence2 and is_duplicate. A seeded part is held out, and scored once, at the end.
Use the result with `--rewards qpp:model=DIR`.
"""

import argparse
import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from dorb_fairseq.cli.options import add_encoding
from dorb_fairseq.corpora.quora import Pair, read_pairs
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import require_new, staged_folder
from dorb_fairseq.pretrained import load_pretrained, quiet_transformers

LABELS = ("not_duplicate", "duplicate")
MAX_LENGTH = 128  # tokens of a pair
WARMUP_SHARE = 0.1


def make_batches(
    tokenizer: Any, pairs: Sequence[Pair], size: int, rng: random.Random
) -> list[list[Pair]]:
    """Batches of like length in random order. Paraphrase is symmetric, so sides swap at random."""
    mixed = [Pair(*rng.sample(pair[:2], 2), pair.label) for pair in rng.sample(pairs, len(pairs))]
    mixed.sort(key=lambda pair: len(tokenizer.encode(pair.first, pair.second, verbose=False)))
    batches = [mixed[start : start + size] for start in range(0, len(mixed), size)]
    return rng.sample(batches, len(batches))


def classify(tokenizer: Any, model: Any, batch: Sequence[Pair]) -> tuple[Any, Any]:
    """The logits [B, 2] and the labels [B]."""
    first, second, labels = map(list, zip(*batch, strict=True))
    inputs = tokenizer(
        first, second, padding=True, truncation=True, max_length=MAX_LENGTH, return_tensors="pt"
    )
    return model(**inputs.to(model.device)).logits, torch.tensor(labels, device=model.device)


def add_head(encoder: Any) -> Any:
    from transformers import AutoModelForSequenceClassification

    config = encoder.config
    config.id2label = dict(enumerate(LABELS))
    config.label2id = {label: index for index, label in enumerate(LABELS)}
    model = AutoModelForSequenceClassification.from_config(config)
    model.base_model.load_state_dict(encoder.state_dict(), strict=False)  # some drop the pooler
    return model


def train(tokenizer: Any, model: Any, batches: Sequence[Sequence[Pair]], lr: float) -> None:
    from transformers import get_linear_schedule_with_warmup

    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)
    warmup = int(WARMUP_SHARE * len(batches))
    schedule = get_linear_schedule_with_warmup(optimizer, warmup, len(batches))
    model.train()
    for batch in tqdm(batches, unit="batch", mininterval=5):
        torch.nn.functional.cross_entropy(*classify(tokenizer, model, batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.no_grad()
def evaluate(tokenizer: Any, model: Any, pairs: Sequence[Pair], size: int) -> dict[str, float]:
    model.eval()
    pairs = sorted(pairs, key=lambda pair: len(pair.first + pair.second))
    correct = 0
    for start in range(0, len(pairs), size):
        logits, labels = classify(tokenizer, model, pairs[start : start + size])
        correct += int((logits.argmax(-1) == labels).sum())
    share = sum(pair.label for pair in pairs) / len(pairs)
    return {"accuracy": correct / len(pairs), "majority_class_accuracy": max(share, 1 - share)}


def run(args: argparse.Namespace) -> dict[str, Any]:
    with staged_folder(args.out, require_new) as folder:
        rng = random.Random(args.seed)
        pairs, dropped = read_pairs(args.pairs, args.encoding)
        rng.shuffle(pairs)
        count = round(args.held_out * len(pairs))
        held_out, rest = pairs[:count], pairs[count:]
        if not held_out or len({pair.label for pair in rest}) < 2:
            raise DorbError(f"{len(pairs)} pairs are too few, or have only one label")

        torch.manual_seed(args.seed)
        tokenizer, encoder = load_pretrained("AutoModel", args.model)
        model = add_head(encoder).to(args.device)
        epochs = [make_batches(tokenizer, rest, args.batch_size, rng) for _ in range(args.epochs)]
        train(tokenizer, model, [batch for epoch in epochs for batch in epoch], args.lr)
        settings = ("model", "epochs", "batch_size", "lr", "seed")
        record = {
            "format_version": 1,
            **{name: getattr(args, name) for name in settings},
            "pairs": {"train": len(rest), "held_out": len(held_out), "dropped": dropped},
            **evaluate(tokenizer, model, held_out, args.batch_size),
        }
        with quiet_transformers():
            model.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        (folder / "training.json").write_text(json.dumps(record, indent=2) + "\n")
    return record


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("pairs", type=Path, nargs="+", metavar="PAIRS")
    add("--out", type=Path, required=True, metavar="DIR", help="a new Hugging Face folder")
    add_encoding(parser)
    add("--model", default="google-bert/bert-base-uncased", help="the encoder (%(default)s)")
    add("--epochs", type=int, default=3, help="(%(default)s)")
    add("--batch-size", type=int, default=32, help="in pairs (%(default)s)")
    add("--lr", type=float, default=2e-5, help="the peak learning rate (%(default)s)")
    add("--held-out", type=float, default=0.1, help="the share of the pairs (%(default)s)")
    add("--seed", type=int, default=1, help="(%(default)s)")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="(%(default)s)")
    args = parser.parse_args(argv)
    if min(args.epochs, args.batch_size, args.lr) <= 0 or not 0 < args.held_out < 1:
        parser.error("--epochs, --batch-size and --lr must be positive, and --held-out in (0, 1)")
    try:
        print(json.dumps(run(args), indent=2))
    except (DorbError, OSError) as error:
        sys.exit(f"train_paraphrase: error: {error}")


if __name__ == "__main__":
    main()
