"""`dorb score` for one file of outputs, and `dorb compare` for systems against a baseline."""

import argparse
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dorb_fairseq.cli.options import (
    add_command,
    add_count,
    add_encoding,
    add_layout,
    add_paths,
    encoding,
    layout_of,
    whole_number,
)
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS
from dorb_fairseq.files import UTF8

if TYPE_CHECKING:
    from dorb_fairseq.evaluation.metrics import Measurement
    from dorb_fairseq.evaluation.text_files import Side

# WebNLG is missing, as each of its releases has other rules.
_PROTOCOL_OF_TASK = {"captioning": "coco", "question_generation": "squad", "summarization": "cnndm"}

_SYSTEM = "NAME=FILE[,FILE...]"


def add_score(commands: Any) -> None:
    parser = add_command(commands, "score", _score, "score a file of outputs as papers do")
    parser.add_argument(
        "--hyp",
        type=Path,
        required=True,
        metavar="FILE",
        help="plain lines, a fairseq-generate log, a table, or COCO results (.json)",
    )
    _add_scoring_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def _add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    references = parser.add_mutually_exclusive_group()
    add_paths(
        references,
        "--ref",
        metavar="FILE",
        help="files of lines, where a blank one is an absent reference; tables, COCO annotations "
        "(.json) or WebNLG (.xml) (default: the table of the outputs)",
    )
    references.add_argument(
        "--data", type=Path, metavar="DIR", help="a prepared folder, or fairseq's data-bin"
    )
    parser.add_argument(
        "--source",
        type=Path,
        metavar="FILE",
        help="the inputs, as lines or a table, for metrics that read them, such as sari",
    )
    parser.add_argument("--split", metavar="NAME", help="the split of --data, such as test")
    parser.add_argument(
        "--lang-pair", metavar="SRC-TGT", help="the direction in a data-bin that has several"
    )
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
    add_encoding(parser, "the --ref and --source files, or without them of the outputs")
    parser.add_argument(
        "--hyp-encoding", type=encoding, metavar="NAME", help="of the outputs (default: utf-8)"
    )
    parser.add_argument(
        "--plain", action="store_true", help="lines are texts, even if they look like a table's"
    )
    parser.add_argument("--hyp-column", metavar="NAME", help="the outputs in a table")
    parser.add_argument(
        "--ref-column",
        "--target-column",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the references in a table, in one column or several",
    )
    for name in ("source", "id"):
        parser.add_argument(
            f"--{name}-column", metavar="NAME", help=f"the {name}s to match rows by; '' for none"
        )
    add_layout(parser)


def measure_files(paths: Sequence[Path], args: argparse.Namespace) -> dict[str, "Measurement"]:
    from dorb_fairseq.evaluation.metrics import Metrics
    from dorb_fairseq.evaluation.outputs import line_up_runs, read_output_file
    from dorb_fairseq.evaluation.references import read_reference_files, read_split, with_sources
    from dorb_fairseq.prepared.manifest import MANIFEST_FILE, read_manifest
    from dorb_fairseq.text.languages import language_of

    if bool(args.data) != bool(args.split):
        raise DorbError("--data and --split go together, as in --data DIR --split test")
    if args.data and args.source:
        raise DorbError("--data has the sources already: leave out --source")
    refs = [] if args.data else args.ref or paths[:1]
    hyp, ref = _sides(paths, refs, args)
    files = [read_output_file(path, hyp) for path in paths]
    if not (args.ref or args.data or args.source or files[0].is_table):
        raise DorbError("give the references as --ref, or as --data and --split")
    protocol, join = args.protocol, None
    if args.data and any(args.data.glob("dict.*txt")) and not (args.data / MANIFEST_FILE).exists():
        from dorb_fairseq.cli.data_bin import DataBin

        data = DataBin(args.data, args.split, args.lang, args.lang_pair)
        examples, lang, join = data.examples, data.lang, data.join
    elif args.lang_pair:
        raise DorbError("--lang-pair is for a --data that `fairseq-preprocess` wrote")
    elif args.data:
        examples = read_split(args.data, args.split)
        manifest = read_manifest(args.data)
        lang = args.lang or manifest.target_lang
        if not (args.metrics or protocol) and language_of(lang) == "en":
            protocol = _PROTOCOL_OF_TASK.get(manifest.task)
    else:
        lang = args.lang or "en"
        examples = []
        # Beside --source, a table of outputs need not have references. A metric will miss them.
        may_lack = args.source and not (args.ref or args.ref_column)
        if args.ref or files[0].is_table:
            with suppress(DorbError) if may_lack else nullcontext():
                examples = read_reference_files(refs, language_of(lang), ref, files[0].size)
        if args.source:
            examples = with_sources(examples, args.source, ref._replace(layout=layout_of(args)))
    if args.columns and not (
        any(file.is_table for file in files) or ALL_ROWS in examples[0].extras
    ):
        raise DorbError("--columns is for a table, and no file looks like one: name it .csv")
    metrics = Metrics(args.metrics, protocol, lang, learned=args.learned)
    if args.subset is None:
        return metrics.measure(*line_up_runs(files, examples, join))
    chosen = metrics.subsets(examples).get(args.subset)
    if chosen is None:
        raise DorbError(
            f"--subset {args.subset} needs --protocol webnlg2017, and inputs of that kind"
        )
    measured = metrics.measure(*line_up_runs(files, list(compress(examples, chosen))))
    return {name: m for name, m in measured.items() if name.endswith(f"_{args.subset}")}


def _sides(
    paths: Sequence[Path], refs: Sequence[Path], args: argparse.Namespace
) -> tuple["Side", "Side"]:
    """How to read the outputs, and how the references."""
    from dorb_fairseq.evaluation import text_files as texts

    def names(given: str | None, usual: Sequence[str]) -> list[str]:
        return [] if given == "" else [*filter(None, [given]), *usual]

    ref = texts.Side(
        "--ref-column",
        args.ref_column or [],
        texts.REFERENCE_NAMES,
        names(args.source_column, texts.SOURCE_NAMES),
        names(args.id_column, texts.ID_NAMES),
        layout_of(args),
        args.plain,
        is_shared=bool({*map(Path.resolve, paths)} & {*map(Path.resolve, refs)}),
    )
    hyp_encoding = args.hyp_encoding or (UTF8 if args.ref or args.source else args.encoding)
    hyp = ref._replace(
        flag="--hyp-column",
        columns=[args.hyp_column] if args.hyp_column else [],
        usual_names=texts.OUTPUT_NAMES,
        layout=ref.layout._replace(encoding=hyp_encoding),
    )
    if not args.ref:
        ref = ref._replace(layout=hyp.layout)
    return (hyp.apart_from(ref), ref.apart_from(hyp)) if ref.is_shared else (hyp, ref)


def _score(args: argparse.Namespace) -> None:
    from dorb_fairseq.evaluation.formatting import format_scores

    print(format_scores(measure_files([args.hyp], args), args.json))


def add_compare(commands: Any) -> None:
    parser = add_command(
        commands, "compare", _compare, "compare systems with a baseline, and test the differences"
    )
    add_system = partial(parser.add_argument, type=_system, required=True, metavar=_SYSTEM)
    add_system("--baseline", help="a name, and a file of outputs for each seed")
    add_system("--system", nargs="+", action="extend", help="the same for each other system")
    _add_scoring_arguments(parser)
    parser.add_argument(
        "--format", type=str.lower, choices=["text", "markdown", "latex", "json"], default="text"
    )
    add_count(parser, "--resamples", 1000, kind=whole_number(100))
    parser.add_argument(
        "--seed", type=whole_number(0), default=1, help="of the resampling (default: %(default)s)"
    )


def _system(text: str) -> tuple[str, list[Path]]:
    # Names and folders such as `lr=1e-5` hold the sign too, so the files decide where to split.
    readings = []
    for sign in re.finditer("=", text):
        name, files = " ".join(text[: sign.start()].split()), text[sign.end() :].split(",")
        paths = [Path(file.strip()).expanduser() for file in files if file.strip()]
        if name and paths:
            readings.append((name, paths))
    if not readings:
        raise argparse.ArgumentTypeError(f"write {text!r} as {_SYSTEM}")
    return next((r for r in readings if all(map(Path.exists, r[1]))), readings[0])


def _compare(args: argparse.Namespace) -> None:
    from dorb_fairseq.evaluation.formatting import Comparison, format_comparison
    from dorb_fairseq.evaluation.significance import compare_systems

    systems: dict[str, list[Path]] = {}
    for name, paths in [args.baseline, *args.system]:
        if name in systems:
            raise DorbError(f"two systems are called {name}; give seeds as {name}=FILE,FILE")
        if len({path.resolve() for path in paths}) < len(paths):
            raise DorbError(f"{name} lists a file twice, and each must come from its own seed")
        systems[name] = paths
    measurements = measure_files([path for paths in systems.values() for path in paths], args)
    seeds = {name: len(paths) for name, paths in systems.items()}
    comparison = Comparison(
        args.baseline[0],
        args.resamples,
        args.seed,
        {metric: measurement.signature for metric, measurement in measurements.items()},
        {
            metric: compare_systems(measurement, seeds, args.resamples, args.seed)
            for metric, measurement in measurements.items()
        },
    )
    print(format_comparison(comparison, args.format))
