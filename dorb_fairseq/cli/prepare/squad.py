"""`dorb prepare squad`."""

import argparse
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.prepare.common import add_format, add_lists, lists, prepare
from dorb_fairseq.cli.values import add_count, add_lang
from dorb_fairseq.corpora.answers import ANSWER_MARKERS, DEFAULT_MAX_WORDS
from dorb_fairseq.pretrained import portable_name


def add_parser(formats: Any) -> None:
    parser = add_format(
        formats, "squad", "SQuAD 1.1 or 2.0 JSON, for --task question_generation", needs_valid=False
    )
    add_lang(parser)
    add_lists(parser, "articles", "keep only the articles of --{} that this file lists by title")
    add_count(parser, "--max-words", DEFAULT_MAX_WORDS, "words kept around an answer")
    parser.add_argument(
        "--spacy-model",
        metavar="NAME_OR_FOLDER",
        help="add the tags that the paper's model reads, with a pipeline such as en_core_web_sm",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.squad import read_squad
    from dorb_fairseq.corpora.tags import Tagger

    articles = lists(args, "articles")
    model = args.spacy_model and portable_name(args.spacy_model)  # the task loads it again
    tagger = Tagger(model) if model else None

    def read(paths: list[Path], split: str) -> Any:
        examples = read_squad(paths, articles[split], args.max_words, args.encoding)
        return tagger.tag(examples) if tagger else examples

    options = {"max_words": args.max_words, "spacy_model": model}
    prepare(
        args,
        read,
        "question_generation",
        ("paragraph", args.lang),
        markers=ANSWER_MARKERS,
        spellings={marker: f"[{marker.strip('<>')}]" for marker in ANSWER_MARKERS},
        options=options,
    )
