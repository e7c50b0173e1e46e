"""The options and steps that all formats share."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.options import Run, add_command, add_count, add_encoding, add_paths, count
from dorb_fairseq.corpora import Dropped
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import require_paths
from dorb_fairseq.limits import USUAL_LENGTH

SPLITS = ("train", "valid", "test")

Reader = Callable[[list[Path], str], Iterable[Example | Dropped]]  # from a split's paths and name


def add_format(
    formats: Any, name: str, run: Run, summary: str, needs_valid: bool = True
) -> argparse.ArgumentParser:
    parser = add_command(formats, name, run, summary)
    add_paths(parser, "--train", required=True, help="training data; files may be .gz, .xz or .bz2")
    add_paths(
        parser, "--valid", required=needs_valid, help="validation data, which also feeds the bandit"
    )
    add_paths(parser, "--test", help="test data, with or without references")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to create")
    parser.add_argument(
        "--overwrite", action="store_true", help="prepare --out anew, keeping your own files in it"
    )
    add_encoding(parser)
    _add_vocabulary(parser)
    return parser


def add_lists(parser: argparse.ArgumentParser, kind: str, help: str) -> None:
    """Adds `--train-KIND FILE` and its kin, which choose a split from a larger corpus."""
    for split in SPLITS:
        parser.add_argument(f"--{split}-{kind}", type=Path, metavar="FILE", help=help.format(split))


def lists(args: argparse.Namespace, kind: str) -> dict[str, Path | None]:
    """Each split's list file. A split with a list but no data chooses from --train's data."""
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
    from dorb_fairseq.cli.prepare.summary import describe, warn_of_overlap
    from dorb_fairseq.prepared.build import Settings, build_folder

    sides = ("source" if langs[0] == langs[1] else langs[0], langs[1])  # fairseq needs two names
    if sides[0] == sides[1]:
        raise DorbError(f"{langs[1]!r} is not a language code such as en or zh")
    if args.hf_tokenizer and not more.get("source_is_text", True):
        raise DorbError(f"--hf-tokenizer is for models that read text, which --task {task} lacks")
    chosen = _vocabulary_settings(args, spellings or {}, langs if task == "wmt" else ())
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


def _add_vocabulary(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vocabulary",
        choices=("pieces", "words"),
        default="pieces",
        help="subword pieces (the default), or whole words, for models that copy",
    )
    source = parser.add_mutually_exclusive_group()
    add_count(source, "--vocab-size", 8000, "most symbols in the joint vocabulary")
    source.add_argument(
        "--sentencepiece-model", type=Path, metavar="FILE", help="use this model, and learn none"
    )
    source.add_argument(
        "--hf-tokenizer",
        metavar="NAME_OR_FOLDER",
        help="use this Hugging Face model's vocabulary, for --arch hf_seq2seq or hf_causal",
    )
    parser.add_argument(
        "--prefix", default="", help="with --hf-tokenizer, text before each source: 'summarize:'"
    )
    parser.add_argument(
        "--max-length",
        type=count,
        metavar="N",
        help="most tokens of a text: longer ones are cut in a table or with --hf-tokenizer, and "
        f"otherwise dropped from training (default: {USUAL_LENGTH}, or less if the model needs)",
    )


def _vocabulary_settings(
    args: argparse.Namespace, spellings: Mapping[str, str], langs: tuple[str, ...]
) -> dict[str, Any]:
    """Fields of `Settings`. `spellings` are a format's markers as a pretrained model reads them."""
    from dorb_fairseq.prepared.pieces import PieceVocabulary
    from dorb_fairseq.prepared.prompts import length_limit, vocabulary_for
    from dorb_fairseq.pretrained import portable_name

    given = "--hf-tokenizer" if args.hf_tokenizer else "--sentencepiece-model"
    if args.vocabulary == "words" and (args.hf_tokenizer or args.sentencepiece_model):
        raise DorbError(f"{given} gives pieces: leave out it or --vocabulary words")
    if not args.hf_tokenizer:
        if args.prefix:
            raise DorbError("--prefix tells a pretrained model its task, and needs --hf-tokenizer")
        model = args.sentencepiece_model
        chosen = PieceVocabulary.load(model) if model else args.vocabulary
        return {"vocabulary": chosen, "max_length": args.max_length or USUAL_LENGTH}

    vocabulary = vocabulary_for(args.hf_tokenizer, args.prefix, spellings, langs)
    max_length = length_limit(args.hf_tokenizer, vocabulary, args.max_length)
    if max_length <= len(vocabulary.source_ids("")):
        raise DorbError(f"--max-length {max_length} leaves no room for a source's own text")
    name = portable_name(args.hf_tokenizer)  # also the default of --hf-model
    options = {"tokenizer": name, "prefix": vocabulary.prefix, "spellings": spellings}
    return {"vocabulary": vocabulary, "max_length": max_length, "cuts": True, "options": options}
