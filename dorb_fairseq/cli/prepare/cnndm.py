"""`dorb prepare cnndm`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.prepare.common import add_format, add_lists, lists, prepare
from dorb_fairseq.cli.values import add_count, add_lang
from dorb_fairseq.example import Example


def add_parser(formats: Any) -> None:
    parser = add_format(
        formats,
        "cnndm",
        "story folders, pairs of line files or tables, for --task summarization",
        needs_valid=False,
    )
    add_lang(parser)
    add_lists(parser, "urls", "keep only the stories of --{} that this official list names")
    add_count(parser, "--max-words", 400, "cut each article after so many words and marks")
    add_count(parser, "--max-summary-words", 100, "the same for the summaries that a model learns")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.cnndm import read_cnndm
    from dorb_fairseq.prepared.summaries import SENTENCE_BREAK, article_source, summary_target

    urls = lists(args, "urls")

    def read(paths: list[Path], split: str) -> Any:
        return (
            replace(e, source=article_source(e.source, args.max_words))
            if isinstance(e, Example)
            else e
            for e in read_cnndm(paths, urls[split], args.encoding, args.lang)
        )

    prepare(
        args,
        read,
        "summarization",
        ("article", args.lang),
        markers=[SENTENCE_BREAK],
        spellings={SENTENCE_BREAK: "\n"},
        options={"max_words": args.max_words, "max_summary_words": args.max_summary_words},
        target=lambda summary: summary_target(summary, args.max_summary_words),
    )
