"""`dorb prepare webnlg`."""

import argparse
import shutil
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.prepare.common import add_format, prepare
from dorb_fairseq.cli.values import add_lang
from dorb_fairseq.corpora.triples import ROLE_MARKERS, linearise
from dorb_fairseq.example import Example
from dorb_fairseq.text.likeness import fold


def add_parser(formats: Any) -> None:
    parser = add_format(formats, "webnlg", "WebNLG XML files or folders, for --task webnlg")
    add_lang(parser)
    parser.add_argument(
        "--planner", type=Path, metavar="FILE", help="order the triples; made by `dorb plan`"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.webnlg import read_webnlg
    from dorb_fairseq.prepared.manifest import PLANNER_FILE

    planner, planning = None, {}
    if args.planner:
        from dorb_fairseq.planning.planner import Planner
        from dorb_fairseq.planning.sources import in_planned_order, source_as_stated

        planner = Planner.load(args.planner)
        planning = {
            "training_source": source_as_stated,
            "add_files": lambda folder: shutil.copyfile(args.planner, folder / PLANNER_FILE),
        }

    def read(paths: list[Path], split: str) -> Any:
        examples = read_webnlg(paths, args.lang)
        return in_planned_order(examples, planner) if planner and split != "train" else examples

    spellings = {marker: f"{marker.strip('<>')}:" for marker in ROLE_MARKERS}
    prepare(
        args,
        read,
        "webnlg",
        ("rdf", args.lang),
        markers=ROLE_MARKERS,
        spellings=spellings,
        identity=_in_one_order,
        **planning,
    )


def _in_one_order(example: Example) -> str:
    """The same triples are the same input, however a file or the planner orders them."""
    return " ".join(sorted(fold(linearise([triple])) for triple in example.extras["triples"]))
