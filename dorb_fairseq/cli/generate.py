"""`dorb generate`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dorb_fairseq.cli.options import (
    add_command,
    add_decoding,
    add_encoding,
    add_layout,
    decoding_of,
    language,
    layout_of,
    number,
    whole_number,
)
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.text.lines import to_one_line

if TYPE_CHECKING:
    from dorb_fairseq.generation.choosing import Choice

_CHOICE = {"rewards": "chrf", "candidates": 32, "temperature": 0.6, "seed": 1}


def add_parser(commands: Any) -> None:
    parser = add_command(commands, "generate", _print, "print a model's output for each input")
    add = parser.add_argument
    add("--model", required=True, help="a hub name, a Hugging Face folder or a fairseq checkpoint")
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--input", type=Path, metavar="FILE", help="lines, or a table")
    inputs.add_argument("--split", metavar="NAME", help="the split of --data, such as test")
    add("--data", type=Path, metavar="DIR", help="a prepared folder, or fairseq's data-bin")
    add("--lang", type=language, help="language of the outputs (default: the data's, or en)")
    add("--cpu", action="store_true", help="even if there is a GPU")

    add = parser.add_argument_group("with --input").add_argument
    add("--prefix", help="text before each input of a Hugging Face model: 'summarize:'")
    add("--sentencepiece-model", type=Path, metavar="FILE", help="splits a stock model's inputs")
    add("--source-column", metavar="NAME", help="the inputs in a table")
    add("--plain", action="store_true", help="lines are texts, even if they look like a table's")
    add_encoding(parser, "--input")
    add_layout(parser)
    add_decoding(parser, "decoding (default: as the model was judged or saved)")

    add = parser.add_argument_group("choosing among candidates").add_argument
    add(
        "--select",
        choices=("mbr", "best"),
        help="mbr takes the one that agrees most with the others, best the one that scores highest",
    )
    add("--rewards", metavar="A,B", help="what measures that (default for mbr: chrf)")
    add(
        "--candidates",
        type=whole_number(1, 1024),
        metavar="N",
        help=f"the beam's output and N - 1 samples (default: {_CHOICE['candidates']})",
    )
    add(
        "--temperature",
        type=number(0.05, 10),
        metavar="T",
        help=f"of the samples (default: {_CHOICE['temperature']})",
    )
    add("--seed", type=whole_number(0, 2**32 - 1), metavar="N", help="of the samples (default: 1)")


def outputs_of(args: argparse.Namespace, given: list[Example] | None = None) -> list[str]:
    """`given` inputs take the place of a file's."""
    if args.split and not args.data:
        raise DorbError("--split needs --data, as in --data DIR --split test")
    if args.split and (args.source_column or args.sentencepiece_model):
        raise DorbError("--source-column and --sentencepiece-model are for --input, not --split")
    if given is None:
        given = _read_input(args) if args.input else []

    import torch

    from dorb_fairseq.generation import inputs
    from dorb_fairseq.generation.model import load
    from dorb_fairseq.generation.outputs import decode

    model = load(args.model, args.data, args.prefix, args.lang or "en")
    codec = model.codec(args.lang)
    choice = _choice(args, codec.lang)
    filled = [example for example in given if example.source.strip()]
    if args.split:
        dataset = inputs.of_split(model, args.split)
    elif filled:
        dataset = inputs.of_texts(model, filled, args.sentencepiece_model)
    else:
        return [""] * len(given)
    network = model.network.cuda() if torch.cuda.is_available() and not args.cpu else model.network
    beam = replace(model.beam, **decoding_of(args))
    outputs = decode(network.eval(), codec, dataset, beam, choice, filled)
    found = iter(outputs)
    return [next(found) if x.source.strip() else "" for x in given] if given else outputs


def _print(args: argparse.Namespace) -> None:
    lines = "".join(f"{to_one_line(text)}\n" for text in outputs_of(args))
    sys.stdout.buffer.write(lines.encode())  # UTF-8, as `dorb score` reads it, in any locale


def _read_input(args: argparse.Namespace) -> list[Example]:
    from dorb_fairseq.evaluation.references import with_sources
    from dorb_fairseq.evaluation.text_files import SOURCE_NAMES, Side

    names = [args.source_column] if args.source_column else SOURCE_NAMES
    side = Side("--source-column", [], [], names, [], layout_of(args), args.plain, is_shared=False)
    return with_sources([], args.input, side)


def _choice(args: argparse.Namespace, lang: str) -> "Choice | None":
    from dorb_fairseq.generation.choosing import Choice
    from dorb_fairseq.rewards import load_rewards

    given = {name: vars(args)[name] for name in _CHOICE if vars(args)[name] is not None}
    if not args.select:
        if given:
            raise DorbError(f"--{next(iter(given))} has no effect without --select")
        return None
    if args.select == "best" and not args.rewards:
        raise DorbError("--select best needs --rewards that read no reference, such as your own")
    settings: dict[str, Any] = _CHOICE | given
    return Choice(args.select, load_rewards(settings.pop("rewards"), lang), **settings)
