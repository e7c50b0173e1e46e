"""`dorb prepare parallel`."""

import argparse
from typing import Any

from dorb_fairseq.cli.prepare.common import add_format, prepare
from dorb_fairseq.cli.values import language


def add_parser(formats: Any) -> None:
    parser = add_format(
        formats,
        "parallel",
        "source and target files (lines or WMT SGML), WMT XML or TMX, for --task wmt",
    )
    parser.add_argument("--source-lang", type=language, required=True, help="such as en")
    parser.add_argument(
        "--target-lang", "--lang", type=language, required=True, help="such as de, or the same"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.parallel import read_parallel

    langs = (args.source_lang, args.target_lang)
    prepare(args, lambda paths, split: read_parallel(paths, *langs, args.encoding), "wmt", langs)
