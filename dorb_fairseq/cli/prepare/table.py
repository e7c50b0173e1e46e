"""`dorb prepare table`."""

import argparse
from contextlib import suppress
from typing import Any

from dorb_fairseq.cli.prepare.common import add_format, prepare_splits, split_paths
from dorb_fairseq.cli.values import add_lang
from dorb_fairseq.errors import DorbError


def add_parser(formats: Any) -> None:
    summary = "your own pairs in CSV, TSV or JSON Lines, for --task text_to_text"
    parser = add_format(formats, "table", summary, needs_valid=False)
    add_lang(parser)
    parser.add_argument(
        "--source-column", default="source", metavar="NAME", help="the inputs (default: source)"
    )
    parser.add_argument(
        "--target-column",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the references, in one column or several (default: target, if there is one)",
    )
    for split, more in (("valid", ""), ("test", "; none if --valid is given")):
        parser.add_argument(
            f"--{split}-share",
            type=_share,
            metavar="SHARE",
            help=f"without --{split}, take this share of --train for it "
            f"(default: 0.1, up to 2,000 inputs{more})",
        )
    parser.add_argument("--seed", type=int, metavar="N", help="decides the split (default: 1)")
    parser.set_defaults(run=_run)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (share := float(text)) < 1:
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to under 1, such as 0.1")


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.table import open_table

    shares, seed = _shares(args), 1 if args.seed is None else args.seed
    paths = split_paths(args)
    with open_table(paths, args.source_column, args.target_column, shares, seed) as table:
        prepare_splits(
            args,
            table.splits,
            "text_to_text",
            ("source", args.lang),
            cuts=True,
            needs_references=table.has_references,
        )


def _shares(args: argparse.Namespace) -> dict[str, float | None]:
    """The splits to take out of --train."""
    for split in ("valid", "test"):
        if vars(args)[split] and vars(args)[f"{split}_share"] is not None:
            raise DorbError(f"--{split} and --{split}-share both give that split: leave out one")
    if args.valid_share == 0:
        raise DorbError("--valid-share must be over 0, since training needs validation data")
    shares = {} if args.valid else {"valid": args.valid_share}
    if args.test_share or not (args.valid or args.test or args.test_share == 0):
        shares["test"] = args.test_share
    if args.seed is not None and not shares:
        raise DorbError("--seed has nothing to split, since --valid is given: leave out one")
    return shares
