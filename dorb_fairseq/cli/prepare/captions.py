"""`dorb prepare captions`."""

import argparse
from pathlib import Path
from typing import Any

from dorb_fairseq.cli.prepare.common import add_format, add_lists, lists, prepare
from dorb_fairseq.cli.values import add_lang, count
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import require_paths
from dorb_fairseq.pretrained import portable_name

_ENCODER, _IMAGE_SIZE, _GRID = "microsoft/resnet-50", 224, 7


def add_parser(formats: Any) -> None:
    parser = add_format(
        formats,
        "captions",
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
        source.add_argument(flag, type=Path, nargs="+", action="extend", metavar="PATH", help=help)
    parser.add_argument(
        "--encoder", metavar="NAME_OR_FOLDER", help=f"a Hugging Face model (default: {_ENCODER})"
    )
    for flag, help in (
        ("--image-size", f"pixels a side that the encoder sees (default: {_IMAGE_SIZE})"),
        ("--grid", f"average its output down to at most N by N regions (default: {_GRID})"),
    ):
        parser.add_argument(flag, type=count, metavar="N", help=help)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from dorb_fairseq.corpora.bottom_up import read_features
    from dorb_fairseq.corpora.captions import marked_splits, read_captions
    from dorb_fairseq.prepared.captions import list_images, plain_caption
    from dorb_fairseq.prepared.features import write_features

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
