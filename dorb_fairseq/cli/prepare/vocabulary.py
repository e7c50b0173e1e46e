"""The options that choose a vocabulary, and a length to go with it."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.values import add_count, count
from dorb_fairseq.errors import DorbError

_MAX_LENGTH = 1024  # as fairseq's --max-source-positions


def add_vocabulary(parser: argparse.ArgumentParser) -> None:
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
        help="use this Hugging Face model's vocabulary, for --arch hf_seq2seq",
    )
    parser.add_argument(
        "--prefix", default="", help="with --hf-tokenizer, text before each source: 'summarize:'"
    )
    parser.add_argument(
        "--max-length",
        type=count,
        metavar="N",
        help="most tokens of a text: longer ones are cut in a table or with --hf-tokenizer, and "
        f"otherwise dropped from training (default: {_MAX_LENGTH}, or less if the tokenizer says)",
    )


def vocabulary_settings(
    args: argparse.Namespace, spellings: Mapping[str, str], langs: tuple[str, ...]
) -> dict[str, Any]:
    """Fields of `Settings`. `spellings` are a format's markers as a pretrained model reads them."""
    from dorb_fairseq.prepared.pieces import PieceVocabulary
    from dorb_fairseq.prepared.tokenizer import TokenizerVocabulary
    from dorb_fairseq.pretrained import portable_name

    given = "--hf-tokenizer" if args.hf_tokenizer else "--sentencepiece-model"
    if args.vocabulary == "words" and (args.hf_tokenizer or args.sentencepiece_model):
        raise DorbError(f"{given} gives pieces: leave out it or --vocabulary words")
    if not args.hf_tokenizer:
        if args.prefix:
            raise DorbError("--prefix tells a pretrained model its task, and needs --hf-tokenizer")
        model = args.sentencepiece_model
        chosen = PieceVocabulary.load(model) if model else args.vocabulary
        return {"vocabulary": chosen, "max_length": args.max_length or _MAX_LENGTH}

    vocabulary = TokenizerVocabulary(args.hf_tokenizer, args.prefix, spellings, langs)
    max_length = args.max_length or min(_MAX_LENGTH, vocabulary.tokenizer.model_max_length)
    if max_length <= len(vocabulary.source_ids("")):
        raise DorbError(f"--max-length {max_length} leaves no room for a source's own text")
    name = portable_name(args.hf_tokenizer)  # also the default of --hf-model
    options = {"tokenizer": name, "prefix": vocabulary.prefix, "spellings": spellings}
    return {"vocabulary": vocabulary, "max_length": max_length, "cuts": True, "options": options}
