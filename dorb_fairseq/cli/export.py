"""`dorb export`."""

import argparse
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.options import add_command, add_decoding, decoding_of
from dorb_fairseq.files import read_lines


def add_parser(commands: Any) -> None:
    parser = add_command(
        commands, "export", _run, "write a pretrained model's checkpoint as a Hugging Face folder"
    )
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to create")
    parser.add_argument(
        "--hf-tokenizer",
        metavar="NAME_OR_FOLDER",
        help="where the tokenizer is, if both the prepared folder and --hf-model have moved",
    )
    parser.add_argument(
        "--card", type=Path, metavar="FILE", help="Markdown to add to the model card"
    )
    add_decoding(parser, "how the exported model decodes (default: greedily)")


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.decoding.beam import Beam
    from dorb_fairseq.models.hf.export import export

    beam = Beam(**{"beam": 1} | decoding_of(args))
    notes = "".join(f"\n{line}" for line in [*read_lines(args.card), ""]) if args.card else ""
    prefix = export(args.checkpoint, args.out, beam, args.hf_tokenizer, notes)
    print(f"Exported {args.out}" + (f"; start each input with {prefix + ' '!r}" if prefix else ""))
