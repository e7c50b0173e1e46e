"""The `dorb` command. A subcommand imports what it needs only when it runs."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from dorb_fairseq import __version__
from dorb_fairseq.cli import export, generate, plan, prepare, prior, report, score, tune
from dorb_fairseq.errors import DorbError, Terminated
from dorb_fairseq_compat import use_huge_pages


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see `{self.prog} --help`)\n")


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise DorbError(message)


def build_parser(raises: bool = False) -> argparse.ArgumentParser:
    """With `raises`, a bad flag is a DorbError, and does not end the program."""
    kind = _RaisingParser if raises else _Parser
    parser = kind(prog="dorb", description="Tools around RL fine-tuning with fairseq.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    tune.add_parser(commands)
    generate.add_parser(commands)
    prepare.add_parser(commands)
    plan.add_parser(commands)
    score.add_score(commands)
    score.add_compare(commands)
    report.add_parser(commands)
    prior.add_parser(commands)
    export.add_parser(commands)
    return parser


def _unwind(*_: object) -> NoReturn:
    raise Terminated


def main(argv: Sequence[str] | None = None) -> int:
    use_huge_pages()
    args = build_parser().parse_args(argv)
    logging.basicConfig(format="dorb: %(message)s")
    # Being killed unwinds as Ctrl-C does, which removes partial output.
    previous_handler = signal.signal(signal.SIGTERM, _unwind)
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
