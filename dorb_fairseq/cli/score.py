"""`dorb score`: the corpus scores of one file of outputs."""

import argparse
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dorb_fairseq.cli.values import add_command, add_encoding, add_layout, encoding, layout_of
from dorb_fairseq.corpora.table_rows import name_key
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import ALL_ROWS, Example
from dorb_fairseq.files import UTF8

if TYPE_CHECKING:
    from dorb_fairseq.evaluation.metrics import Measurement
    from dorb_fairseq.evaluation.table_texts import Side

# WebNLG is missing, as each of its releases has other rules.
_PROTOCOL_OF_TASK = {"captioning": "coco", "question_generation": "squad", "summarization": "cnndm"}


def add_parser(commands: Any) -> None:
    parser = add_command(commands, "score", "score a file of outputs as papers do")
    parser.add_argument(
        "--hyp",
        type=Path,
        required=True,
        metavar="FILE",
        help="plain lines, a fairseq-generate log, a table, or COCO results (.json)",
    )
    add_scoring_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.set_defaults(run=_score)


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    references = parser.add_mutually_exclusive_group()
    references.add_argument(
        "--ref",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="files of lines, where a blank one is an absent reference; tables, COCO annotations "
        "(.json) or WebNLG (.xml) (default: the table of the outputs)",
    )
    references.add_argument(
        "--data", type=Path, metavar="DIR", help="a prepared folder, or fairseq's data-bin"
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
    add_encoding(parser, "the --ref files, or without them of the outputs")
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
    from dorb_fairseq.evaluation.references import read_reference_files, read_split
    from dorb_fairseq.prepared.manifest import MANIFEST_FILE, read_manifest
    from dorb_fairseq.rewards.loading import language_of

    if bool(args.data) != bool(args.split):
        raise DorbError("--data and --split go together, as in --data DIR --split test")
    refs = [] if args.data else args.ref or paths[:1]
    is_stock = bool(args.data) and any(args.data.glob("dict.*txt"))
    is_stock = is_stock and not (args.data / MANIFEST_FILE).exists()
    hyp, ref = _sides(paths, refs, args, has_exact_sources=not is_stock)
    files = [read_output_file(path, hyp) for path in paths]
    if not (args.ref or args.data or files[0].rows):
        raise DorbError("give the references as --ref, or as --data and --split")
    protocol, join = args.protocol, None
    if is_stock:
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
        examples = read_reference_files(refs, language_of(lang), ref, files[0].size)
    _require_tables(args, hyp, [file.rows[0] for file in files if file.rows], examples[0])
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
    paths: Sequence[Path], refs: Sequence[Path], args: argparse.Namespace, has_exact_sources: bool
) -> tuple["Side", "Side"]:
    """How to read the outputs, and how the references."""
    from dorb_fairseq.evaluation import table_texts as texts

    is_shared = bool({*map(Path.resolve, paths)} & {*map(Path.resolve, refs)})
    sources, ids = (
        [] if given == "" else [*filter(None, [given]), *usual]
        for given, usual in (
            (args.source_column, texts.SOURCE_NAMES),
            (args.id_column, texts.ID_NAMES),
        )
    )

    def side(
        flag: str, own: list[str], usual: Sequence[str], other: list[str], encoding: str
    ) -> "Side":
        if is_shared:  # a column is never scored against itself
            usual = [name for name in usual if name not in map(name_key, other)]
        layout = layout_of(args)._replace(encoding=encoding)
        return texts.Side(
            flag, own, usual, sources, ids, layout, args.plain, is_shared, has_exact_sources
        )

    hyp, ref = [args.hyp_column] if args.hyp_column else [], args.ref_column or []
    hyp_encoding = args.hyp_encoding or (UTF8 if args.ref else args.encoding)
    ref_encoding = args.encoding if args.ref else hyp_encoding
    return (
        side("--hyp-column", hyp, texts.OUTPUT_NAMES, ref, hyp_encoding),
        side("--ref-column", ref, texts.REFERENCE_NAMES, hyp, ref_encoding),
    )


def _require_tables(
    args: argparse.Namespace, side: "Side", rows: Sequence[Example], first: Example
) -> None:
    """Refuses a flag that had no effect, by the first row of each side's tables."""
    from dorb_fairseq.corpora.table_columns import MISSING, find

    outputs = [row.extras[ALL_ROWS][0] for row in rows]
    references = [] if args.data else first.extras.get(ALL_ROWS, [])[:1]
    for flag, given, tables in (
        ("--hyp-column", args.hyp_column, outputs),
        ("--ref-column", args.ref_column, references),
        ("--columns", args.columns, outputs + references),
    ):
        if given and not tables:
            raise DorbError(f"{flag} is for a table, and no such file was read as one")
    for flag, given, names in (
        ("--source-column", args.source_column, side.source_names),
        ("--id-column", args.id_column, side.id_names),
    ):
        cells = (find(row, name) for row in references or outputs for name in names)
        if given and all(cell is MISSING for cell in cells):
            raise DorbError(
                f"the {'references' if references else 'outputs'} have no {flag} {given!r}"
            )


def _score(args: argparse.Namespace) -> None:
    from dorb_fairseq.evaluation.tables import format_scores

    print(format_scores(measure_files([args.hyp], args), args.json))
