"""`dorb prepare`: raw corpus files to a folder for fairseq."""

from typing import Any

from dorb_fairseq.cli.options import add_command
from dorb_fairseq.cli.prepare import corpora, table


def add_parser(commands: Any) -> None:
    parser = add_command(
        commands, "prepare", None, "turn raw corpus files into a folder for fairseq"
    )
    formats = parser.add_subparsers(metavar="FORMAT", required=True)
    corpora.add_webnlg(formats)
    corpora.add_squad(formats)
    corpora.add_parallel(formats)
    corpora.add_cnndm(formats)
    corpora.add_captions(formats)
    table.add_parser(formats)
