"""`dorb prepare`: raw corpus files to a folder for fairseq. Each format has a module."""

from typing import Any

from dorb_fairseq.cli.prepare import captions, cnndm, parallel, squad, table, webnlg
from dorb_fairseq.cli.values import add_command


def add_parser(commands: Any) -> None:
    parser = add_command(commands, "prepare", "turn raw corpus files into a folder for fairseq")
    formats = parser.add_subparsers(metavar="FORMAT", required=True)
    for module in (webnlg, squad, parallel, cnndm, captions, table):
        module.add_parser(formats)
