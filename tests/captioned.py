"""A generated captioning corpus, whose captions can be told from the images alone."""

import base64
import json

import numpy as np
import torch
from fairseq import tasks

from dorb_fairseq.cli import main
from tests import toy

COLOURS = ["red", "green", "blue", "grey"]
WIDTH = 6
TOP_DOWN = (
    "--task captioning --arch top_down --embed-dim 8 --decoder-hidden-size 16 --attention-dim 5"
)


def colour(number):
    return COLOURS[number % len(COLOURS)]


def regions(number):
    """One to three regions, of which the first names the colour. float16 holds them exactly."""
    values = np.random.default_rng(number).integers(0, 8, (1 + number % 3, WIDTH)) / 32
    values[0, number % len(COLOURS)] = 4
    return values.astype(np.float32)


def write_karpathy(path, splits):
    """Image k is `pk.jpg` with the id 100 + k, in the split `splits[k]`."""
    images = [
        {
            "filename": f"p{number}.jpg",
            "cocoid": 100 + number,
            "split": split,
            "sentences": [{"raw": f"A {colour(number)} dog{end}"} for end in (".", " runs!")],
        }
        for number, split in enumerate(splits)
    ]
    path.write_text(json.dumps({"images": images}))
    return path


def write_arrays(folder, count):
    folder.mkdir()
    for number in range(count):
        np.save(folder / f"{100 + number}.npy", regions(number))
    return folder


def tsv_row(image_id, values):
    encoded = [base64.b64encode(x).decode() for x in (np.zeros((len(values), 4), "<f4"), values)]
    return "\t".join(map(str, [image_id, 640, 480, len(values), *encoded]))


def prepare(captions, out, *flags):
    splits = [part for split in ("train", "valid", "test") for part in (f"--{split}", captions)]
    return main(list(map(str, ["prepare", "captions", *splits, "--out", out, *flags])))


def make_folder(root, *flags):
    """24 training, 4 validation and 8 test images."""
    captions = write_karpathy(root / "captions.json", ["train"] * 24 + ["val"] * 4 + ["test"] * 8)
    arrays = write_arrays(root / "arrays", 36)
    assert prepare(captions, root / "data", "--features", arrays, *flags) == 0
    return root / "data"


def build(data, flags):
    """The task, an untrained model, its criterion, and the validation set as one batch."""
    args = toy.parse(data, flags)
    args.post_process = None  # only a whole config resolves it
    torch.manual_seed(0)
    task = tasks.setup_task(args)
    return task, task.build_model(args), task.build_criterion(args), toy.validation_batch(task)
