"""`dorb score`: the corpus scores of one file of outputs."""

import argparse
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dorb_fairseq.cli.values import add_command
from dorb_fairseq.errors import DorbError

if TYPE_CHECKING:
    from dorb_fairseq.evaluation.metrics import Measurement

# WebNLG is missing, as each of its releases has other rules.
_PROTOCOL_OF_TASK = {"captioning": "coco", "question_generation": "squad", "summarization": "cnndm"}


def add_parser(commands: Any) -> None:
    parser = add_command(commands, "score", "score a file of outputs as papers do")
    parser.add_argument(
        "--hyp",
        type=Path,
        required=True,
        metavar="FILE",
        help="plain lines, a fairseq-generate log, or COCO results (.json)",
    )
    add_scoring_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.set_defaults(run=_score)


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    references = parser.add_mutually_exclusive_group(required=True)
    references.add_argument(
        "--ref",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="files of lines, where a blank one is an absent reference; "
        "or COCO annotations (.json), or WebNLG (.xml)",
    )
    references.add_argument("--data", type=Path, metavar="DIR", help="a prepared folder")
    parser.add_argument("--split", metavar="NAME", help="the split of --data, such as test")
    parser.add_argument(
        "--metrics", metavar="A,B", help="any rewards, such as bleu,chrf (default: the protocol's)"
    )
    parser.add_argument("--protocol", metavar="NAME", help="webnlg2017, coco, squad or cnndm")
    parser.add_argument(
        "--learned",
        nargs="?",
        const="",
        metavar="A:model=M,B",
        help="add the protocol's columns that run a model, with any options: "
        "qpp and qap for squad, entailment for webnlg2017",
    )
    parser.add_argument(
        "--subset", choices=["seen", "unseen"], help="the outputs cover only this part of WebNLG"
    )
    parser.add_argument("--lang", help="language of the outputs (default: that of --data, or en)")


def measure_files(paths: Sequence[Path], args: argparse.Namespace) -> dict[str, "Measurement"]:
    from dorb_fairseq.evaluation.metrics import Metrics
    from dorb_fairseq.evaluation.outputs import read_runs
    from dorb_fairseq.evaluation.references import read_reference_files, read_split
    from dorb_fairseq.prepared import read_manifest
    from dorb_fairseq.rewards.loading import language_of

    if bool(args.data) != bool(args.split):
        raise DorbError("--data and --split go together, as in --data DIR --split test")
    protocol = args.protocol
    if args.data:
        examples = read_split(args.data, args.split)
        manifest = read_manifest(args.data)
        lang = args.lang or manifest.target_lang
        if not (args.metrics or protocol) and language_of(lang) == "en":
            protocol = _PROTOCOL_OF_TASK.get(manifest.task)
    else:
        lang = args.lang or "en"
        examples = read_reference_files(args.ref, language_of(lang))
    metrics = Metrics(args.metrics, protocol, lang, learned=args.learned)
    if args.subset is None:
        return metrics.measure(*read_runs(paths, examples))
    chosen = metrics.subsets(examples).get(args.subset)
    if chosen is None:
        raise DorbError(
            f"--subset {args.subset} needs --protocol webnlg2017, and inputs of that kind"
        )
    measured = metrics.measure(*read_runs(paths, list(compress(examples, chosen))))
    return {name: m for name, m in measured.items() if name.endswith(f"_{args.subset}")}


def _score(args: argparse.Namespace) -> None:
    from dorb_fairseq.evaluation.tables import format_scores

    print(format_scores(measure_files([args.hyp], args), args.json))
