"""The options and steps that all formats share."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.prepare.vocabulary import add_vocabulary, vocabulary_settings
from dorb_fairseq.cli.values import add_command, add_encoding
from dorb_fairseq.corpora import Dropped
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import require_paths

SPLITS = ("train", "valid", "test")

Reader = Callable[[list[Path], str], Iterable[Example | Dropped]]  # from a split's paths and name


def add_format(
    formats: Any, name: str, summary: str, needs_valid: bool = True
) -> argparse.ArgumentParser:
    parser = add_command(formats, name, summary)
    add_split = partial(parser.add_argument, type=Path, nargs="+", action="extend", metavar="PATH")
    add_split("--train", required=True, help="training data; files may be .gz, .xz or .bz2")
    add_split("--valid", required=needs_valid, help="validation data, which also feeds the bandit")
    add_split("--test", help="test data, with or without references")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to create")
    parser.add_argument(
        "--overwrite", action="store_true", help="prepare --out anew, keeping your own files in it"
    )
    add_encoding(parser)
    add_vocabulary(parser)
    return parser


def add_lists(parser: argparse.ArgumentParser, kind: str, help: str) -> None:
    """Adds `--train-KIND FILE` and its kin, which choose a split from a larger corpus."""
    for split in SPLITS:
        parser.add_argument(f"--{split}-{kind}", type=Path, metavar="FILE", help=help.format(split))


def lists(args: argparse.Namespace, kind: str) -> dict[str, Path | None]:
    """Each split's list. Where --train has one, another without files chooses from the same."""
    chosen = {split: vars(args)[f"{split}_{kind}"] for split in SPLITS}
    for split in ("valid", "test"):
        if chosen[split] and not vars(args)[split]:
            if not chosen["train"]:  # training would take that split's inputs too
                raise DorbError(f"--{split}-{kind} needs --{split}, or else --train-{kind}")
            setattr(args, split, args.train)
    return chosen


def prepare(
    args: argparse.Namespace, read: Reader, task: str, langs: tuple[str, str], **more: Any
) -> None:
    """Builds the folder and prints its counts. `more` are further `Settings`."""
    if not args.valid:
        raise DorbError("--valid is required, since nothing tells which part of --train is for it")
    splits = {split: read(paths, split) for split, paths in split_paths(args).items()}
    prepare_splits(args, splits, task, langs, **more)


def split_paths(args: argparse.Namespace) -> dict[str, list[Path]]:
    paths = {split: vars(args)[split] for split in SPLITS if vars(args)[split]}
    require_paths(chain(*paths.values()))
    return paths


def prepare_splits(
    args: argparse.Namespace,
    splits: Mapping[str, Iterable[Example | Dropped]],
    task: str,
    langs: tuple[str, str],
    spellings: Mapping[str, str] | None = None,
    identity: Callable[[Example], str] = lambda example: example.source,
    **more: Any,
) -> None:
    """`identity` gives the text by which two splits are found to share an input."""
    from dorb_fairseq.cli.prepare.overlap import warn_of_overlap
    from dorb_fairseq.cli.prepare.summary import describe
    from dorb_fairseq.prepared.build import build_folder
    from dorb_fairseq.prepared.settings import Settings

    sides = ("source" if langs[0] == langs[1] else langs[0], langs[1])  # fairseq needs two names
    if sides[0] == sides[1]:
        raise DorbError(f"{langs[1]!r} is not a language code such as en or zh")
    if args.hf_tokenizer and not more.get("source_is_text", True):
        raise DorbError(f"--hf-tokenizer is for models that read text, which --task {task} lacks")
    chosen = vocabulary_settings(args, spellings or {}, langs if task == "wmt" else ())
    options = more.get("options", {}) | chosen.get("options", {})
    settings = Settings(task, *sides, args.vocab_size, **more | chosen | {"options": options})
    manifest = build_folder(splits, args.out, settings, args.overwrite, _inputs(args))
    for split, counts in manifest.splits.items():
        for line in describe(counts, settings.max_length):
            print(f"{split}: {line}")
    warn_of_overlap(args.out, list(manifest.splits), identity)
    print(f"Prepared {args.out} for --task {task}")


def _inputs(args: argparse.Namespace) -> list[Path]:
    """Every path on the command line, but for those that the new folder gets a copy of."""
    copied = ("sentencepiece_model", "planner")
    values = [value for name, value in vars(args).items() if name not in ("out", *copied)]
    flat = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
    return [value for value in flat if isinstance(value, Path)]
