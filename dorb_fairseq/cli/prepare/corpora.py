"""`dorb prepare` for the formats of public corpora: each one's options, and its reader."""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.options import add_count, add_lang, add_paths, count, language
from dorb_fairseq.cli.prepare.common import add_format, add_lists, lists, prepare
from dorb_fairseq.corpora.questions import ANSWER_MARKERS, DEFAULT_MAX_WORDS
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.files import require_paths
from dorb_fairseq.pretrained import portable_name
from dorb_fairseq.text.normalise import fold

_ENCODER, _IMAGE_SIZE, _GRID = "microsoft/resnet-50", 224, 7


def add_webnlg(formats: Any) -> None:
    parser = add_format(
        formats, "webnlg", _prepare_webnlg, "WebNLG XML files or folders, for --task webnlg"
    )
    add_lang(parser)
    parser.add_argument(
        "--planner", type=Path, metavar="FILE", help="order the triples; made by `dorb plan`"
    )


def _prepare_webnlg(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.webnlg import ROLE_MARKERS, read_webnlg
    from dorb_fairseq.prepared.manifest import PLANNER_FILE

    planner, planning = None, {}
    if args.planner:
        from dorb_fairseq.planning.planner import Planner, in_planned_order, source_as_stated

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
    from dorb_fairseq.corpora.webnlg import linearise

    return " ".join(sorted(fold(linearise([triple])) for triple in example.extras["triples"]))


def add_squad(formats: Any) -> None:
    parser = add_format(
        formats,
        "squad",
        _prepare_squad,
        "SQuAD 1.1 or 2.0 JSON, for --task question_generation",
        needs_valid=False,
    )
    add_lang(parser)
    add_lists(parser, "articles", "keep only the articles of --{} that this file lists by title")
    add_count(parser, "--max-words", DEFAULT_MAX_WORDS, "words kept around an answer")
    parser.add_argument(
        "--spacy-model",
        metavar="NAME_OR_FOLDER",
        help="add the tags that the paper's model reads, with a pipeline such as en_core_web_sm",
    )


def _prepare_squad(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.questions import Tagger
    from dorb_fairseq.corpora.squad import read_squad

    articles = lists(args, "articles")
    model = args.spacy_model and portable_name(args.spacy_model)  # the task loads it again
    tagger = Tagger(model) if model else None

    def read(paths: list[Path], split: str) -> Any:
        examples = read_squad(paths, articles[split], args.max_words, args.encoding)
        return tagger.tag(examples) if tagger else examples

    options = {"max_words": args.max_words, "spacy_model": model}
    prepare(
        args,
        read,
        "question_generation",
        ("paragraph", args.lang),
        markers=ANSWER_MARKERS,
        spellings={marker: f"[{marker.strip('<>')}]" for marker in ANSWER_MARKERS},
        options=options,
    )


def add_parallel(formats: Any) -> None:
    parser = add_format(
        formats,
        "parallel",
        _prepare_parallel,
        "source and target files (lines or WMT SGML), WMT XML or TMX, for --task wmt",
    )
    parser.add_argument("--source-lang", type=language, required=True, help="such as en")
    parser.add_argument(
        "--target-lang", "--lang", type=language, required=True, help="such as de, or the same"
    )


def _prepare_parallel(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.parallel import read_parallel

    langs = (args.source_lang, args.target_lang)
    prepare(args, lambda paths, split: read_parallel(paths, *langs, args.encoding), "wmt", langs)


def add_cnndm(formats: Any) -> None:
    parser = add_format(
        formats,
        "cnndm",
        _prepare_cnndm,
        "story folders, pairs of line files or tables, for --task summarization",
        needs_valid=False,
    )
    add_lang(parser)
    add_lists(parser, "urls", "keep only the stories of --{} that this official list names")
    add_count(parser, "--max-words", 400, "cut each article after so many words and marks")
    add_count(parser, "--max-summary-words", 100, "the same for the summaries that a model learns")


def _prepare_cnndm(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.cnndm import read_cnndm
    from dorb_fairseq.prepared.summaries import SENTENCE_BREAK, summary_target
    from dorb_fairseq.prepared.words import first_words

    urls = lists(args, "urls")

    def read(paths: list[Path], split: str) -> Any:
        return (
            replace(e, source=first_words(e.source, args.max_words))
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


def add_captions(formats: Any) -> None:
    parser = add_format(
        formats,
        "captions",
        _prepare_captions,
        "Karpathy JSON, COCO annotations or Flickr's caption list, for --task captioning",
        needs_valid=False,
    )
    add_lang(parser)
    add_lists(parser, "list", "keep only the images of --{} that this file names, one a line")
    parser.add_argument(
        "--as-written", action="store_true", help="learn the captions' case and punctuation too"
    )
    source = parser.add_mutually_exclusive_group(required=True)
    for flag, help in (
        ("--features", "bottom-up TSV files, or folders of them or of a .npy or .npz an image"),
        ("--images", "folders of pictures, searched at any depth, to be read by --encoder"),
    ):
        add_paths(source, flag, help=help)
    parser.add_argument(
        "--encoder", metavar="NAME_OR_FOLDER", help=f"a Hugging Face model (default: {_ENCODER})"
    )
    for flag, help in (
        ("--image-size", f"pixels a side that the encoder sees (default: {_IMAGE_SIZE})"),
        ("--grid", f"average its output down to at most N by N regions (default: {_GRID})"),
    ):
        parser.add_argument(flag, type=count, metavar="N", help=help)


def _prepare_captions(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.captions import marked_splits, read_captions
    from dorb_fairseq.corpora.image_files import read_features
    from dorb_fairseq.prepared.features import list_images, plain_caption, write_features

    chosen, encoder = lists(args, "list"), _encoder_settings(args)
    paths = args.images or args.features
    require_paths([*paths, *args.train])
    if not (args.valid or chosen["train"]):
        for split in marked_splits(args.train, args.encoding):
            setattr(args, split, vars(args)[split] or args.train)

    def add_features(folder: Path) -> None:
        images = list_images(folder)
        if encoder is None:
            write_features(folder, read_features(images, paths))
        else:
            from dorb_fairseq.prepared.image_encoder import encode_images  # torch is slow to load

            write_features(folder, encode_images(images, paths, **encoder))

    prepare(
        args,
        lambda files, split: read_captions(files, split, chosen[split], args.encoding),
        "captioning",
        ("image", args.lang),
        options={"as_written": args.as_written, "encoder": encoder},
        target=str if args.as_written else plain_caption,
        source_is_text=False,
        add_files=add_features,
    )


def _encoder_settings(args: argparse.Namespace) -> dict[str, Any] | None:
    if args.features:
        if args.encoder or args.image_size or args.grid:
            raise DorbError("--encoder, --image-size and --grid are for --images, not --features")
        return None
    name = portable_name(args.encoder or _ENCODER)  # the task loads it again
    return {"name": name, "size": args.image_size or _IMAGE_SIZE, "grid": args.grid or _GRID}
