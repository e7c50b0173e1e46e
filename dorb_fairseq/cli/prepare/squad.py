"""`dorb prepare squad`."""

import argparse
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.prepare.common import (
    add_count,
    add_format,
    add_lang,
    add_lists,
    lists,
    prepare,
)


def add_parser(formats: Any) -> None:
    parser = add_format(formats, "squad", "SQuAD 1.1 or 2.0 JSON, for --task question_generation")
    add_lang(parser)
    add_lists(parser, "articles", "keep only the articles of --{} that this file lists by title")
    add_count(parser, "--max-words", 300, "cut each paragraph to so many words around the answer")
    parser.add_argument(
        "--spacy-model",
        metavar="NAME_OR_FOLDER",
        help="add the tags that the paper's model reads, with a pipeline such as en_core_web_sm",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.answers import ANSWER_MARKERS
    from dorb_fairseq.corpora.squad import read_squad
    from dorb_fairseq.corpora.tags import Tagger

    articles, model = lists(args, "articles"), args.spacy_model
    tagger = Tagger(model) if model else None

    def read(paths: list[Path], split: str) -> Any:
        examples = read_squad(paths, articles[split], args.max_words)
        return tagger.tag(examples) if tagger else examples

    if model and Path(model).is_dir():  # the task loads it again, perhaps from another folder
        model = str(Path(model).resolve())
    options = {"max_words": args.max_words, "spacy_model": model}
    langs = ("paragraph", args.lang)
    prepare(args, read, "question_generation", langs, markers=ANSWER_MARKERS, options=options)
