"""`dorb prepare table`."""

import argparse
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.options import add_lang, add_layout, layout_of
from dorb_fairseq.cli.prepare.common import add_format, prepare_splits, split_paths
from dorb_fairseq.errors import DorbError

_AUTO = "auto"  # the default share, where by default there would be no such split


def add_parser(formats: Any) -> None:
    summary = "your own pairs in CSV, TSV, JSON, Parquet or xlsx, for --task text_to_text"
    parser = add_format(formats, "table", _run, summary, needs_valid=False)
    add_lang(parser)
    add_table_options(parser)
    parser.add_argument("--seed", type=int, metavar="N", help="decides the split (default: 1)")


def add_table_options(parser: Any) -> None:
    parser.add_argument(
        "--source-column",
        metavar="NAME",
        help="the inputs, such as text or translation.en (default: source, or else chat messages)",
    )
    parser.add_argument(
        "--target-column",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the references, in one column or several (default: target, if there is one)",
    )
    add_layout(parser)
    for split, more in (("valid", ""), ("test", "; with --valid, none unless this is auto")):
        parser.add_argument(
            f"--{split}-share",
            type=_share,
            metavar="SHARE",
            help=f"without --{split}, take this share of --train for it "
            f"(default: 0.1, up to 2,000 inputs{more})",
        )


def _share(text: str) -> float | str:
    if text.lower() == _AUTO:
        return _AUTO
    with suppress(ValueError):
        if 0 <= (share := float(text)) < 1:
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to under 1, such as 0.1")


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.table import open_table
    from dorb_fairseq.corpora.table_columns import Columns

    paths = _paths(args)
    shares, seed = _shares(args, paths), 1 if args.seed is None else args.seed
    columns = Columns(args.source_column, args.target_column, layout_of(args))
    with open_table(paths, columns, shares, seed) as table:
        prepare_splits(
            args,
            table.splits,
            "text_to_text",
            ("source", args.lang),
            cuts=True,
            needs_references=table.has_references,
        )


def _paths(args: argparse.Namespace) -> dict[str, list[Path]]:
    """A saved `DatasetDict` gives each option its split. As --train it also fills in the others."""
    from dorb_fairseq.corpora.table_files import saved_splits

    given = split_paths(args)
    paths = {s: [saved_splits(path).get(s, path) for path in given[s]] for s in given}
    for split in ("valid", "test"):
        saved = [folder for path in args.train if (folder := saved_splits(path).get(split))]
        if saved and split not in given and vars(args)[f"{split}_share"] is None:
            paths[split] = saved
    return paths


def _shares(args: argparse.Namespace, given: Collection[str]) -> dict[str, float | None]:
    """The splits to take out of --train."""
    for split in ("valid", "test"):
        if split in given and vars(args)[f"{split}_share"] is not None:
            raise DorbError(f"--{split} and --{split}-share both give that split: leave out one")
    if args.valid_share == 0:
        raise DorbError("--valid-share must be over 0, since training needs validation data")
    shares = {} if "valid" in given else {"valid": args.valid_share}
    if args.test_share or not ("valid" in given or "test" in given or args.test_share == 0):
        shares["test"] = args.test_share
    if args.seed is not None and not shares:
        raise DorbError("--seed has nothing to split, since validation data is given: leave it out")
    return {split: None if share == _AUTO else share for split, share in shares.items()}
