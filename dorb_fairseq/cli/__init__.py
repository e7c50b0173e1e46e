"""The `dorb` command. A subcommand imports what it needs only when it runs."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from dorb_fairseq import __version__
from dorb_fairseq.cli import export, generate, plan, prepare, prior, report, score
from dorb_fairseq.errors import DorbError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see `{self.prog} --help`)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dorb", description="Tools around RL fine-tuning with fairseq.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    generate.add_parser(commands)
    prepare.add_parser(commands)
    plan.add_parser(commands)
    score.add_score(commands)
    score.add_compare(commands)
    report.add_parser(commands)
    prior.add_parser(commands)
    export.add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    logging.basicConfig(format="dorb: %(message)s")
    # Being killed unwinds as Ctrl-C does, which removes partial output.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args.run(args)
    except (DorbError, OSError) as error:
        print("dorb: error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dorb: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0
