"""`dorb prior`: the tokens that the embedding prior counts as near a word."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.options import add_command
from dorb_fairseq.errors import DorbError

_VOCAB_SIZE = 50_000


def add_parser(commands: Any) -> None:
    parser = add_command(
        commands, "prior", _prior, "show a word's embedding prior, as training would compute it"
    )
    add = parser.add_argument
    add("words", nargs="+", metavar="WORD", help="plain words, such as boy")
    add("--also", nargs="+", default=[], metavar="WORD", help="show these at any rank")
    add("--top", type=_positive(int), default=10, help="tokens to list (default: 10)")
    add("--embeddings", metavar="SOURCE", help="a word vector file or Hugging Face model")
    add("--checkpoint", type=Path, metavar="FILE", help="a model, for its own embeddings")
    add("--data", type=Path, metavar="DIR", help="a prepared folder or data-bin, for its tokens")
    add("--target-lang", metavar="L", help="which dictionary of --data (default: the target's)")
    add(
        "--vocab-size",
        type=_positive(int),
        metavar="N",
        help=f"with a vector file alone, take its first N words (default: {_VOCAB_SIZE})",
    )
    sharpness = parser.add_mutually_exclusive_group()
    sharpness.add_argument(
        "--temperature", type=_positive(float), metavar="T", help="as --prior-temperature"
    )
    sharpness.add_argument(
        "--reference-share",
        type=float,
        metavar="S",
        help="as --prior-reference-share, with the same default",
    )


def _positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 1e-6 <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is too small, or not finite")
        return value

    return number


def _prior(args: argparse.Namespace) -> None:
    if not (args.embeddings or args.checkpoint):
        raise DorbError("name the vectors with --embeddings, or a model with --checkpoint")
    if args.vocab_size and (args.data or args.checkpoint):
        raise DorbError("--vocab-size has no effect with --data or --checkpoint")
    if args.target_lang and (args.checkpoint or not args.data):
        raise DorbError("--target-lang has no effect without --data, or with --checkpoint")

    from dorb_fairseq.cli.prior import viewer

    if args.checkpoint:
        tokens = viewer.from_checkpoint(args.checkpoint, args.data, args.embeddings)
    elif args.data:
        tokens = viewer.from_data(args.data, args.target_lang, args.embeddings)
    else:
        path, size = Path(args.embeddings).expanduser(), args.vocab_size or _VOCAB_SIZE
        tokens = viewer.from_vectors(path, size, [*args.words, *args.also])
    view = viewer.PriorView(tokens, args.temperature, args.reference_share)
    print(*view.paragraphs(args.words, args.also, args.top), sep="\n\n")
