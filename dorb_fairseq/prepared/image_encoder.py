"""Turns pictures into grids of regions with a frozen Hugging Face model."""

import inspect
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from tqdm import tqdm

from dorb_fairseq.corpora.captions import ImageName
from dorb_fairseq.corpora.image_files import Regions, find_pictures, read_picture, some
from dorb_fairseq.errors import DorbError
from dorb_fairseq.pretrained import load_image_model

MAX_IMAGE_SIZE = 2048
_BATCH_PIXELS = {"cpu": 8 * 224**2, "cuda": 64 * 224**2}


class ImageEncoder:
    def __init__(self, name: str, size: int, grid: int, device: str = "cpu") -> None:
        if size > MAX_IMAGE_SIZE:
            raise DorbError(f"--image-size must be at most {MAX_IMAGE_SIZE}, not {size}")
        self._device = device
        self._processor, model = load_image_model(name)
        self._model = getattr(model, "vision_model", model).to(self._device)  # CLIP has two parts
        self.size, self._grid = size, grid
        resizable = "interpolate_pos_encoding" in inspect.signature(self._model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        try:
            self([Image.new("RGB", (size, size))])
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise DorbError(f"{name} gives no grid for --image-size {size}: {error}") from error

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """[B, regions, width], row by row, for pictures of the encoder's `size`."""
        pixels = self._processor(
            pictures, do_resize=False, do_center_crop=False, return_tensors="pt"
        )["pixel_values"]
        states = self._model(pixels.to(self._device), **self._options).last_hidden_state
        if states.dim() == 3:  # a Transformer's patches [B, L, C], after tokens of its own
            side = min(math.isqrt(states.size(1)), self.size // self._model.config.patch_size)
            states = states[:, -side * side :].mT.unflatten(2, (side, side))
        cells = F.adaptive_avg_pool2d(states, min(self._grid, states.size(2)))
        return cells.flatten(2).mT.cpu().numpy()


def encode_images(
    images: Sequence[ImageName], paths: Sequence[Path], name: str, size: int, grid: int
) -> Iterator[Regions]:
    """Checks every file first, since encoding a corpus can take hours."""
    files = find_pictures(images, paths)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    encoder = ImageEncoder(name, size, grid, device)
    step = max(1, _BATCH_PIXELS[device] // size**2)
    batches = [slice(start, start + step) for start in range(0, len(files), step)]
    bar = partial(tqdm, batches, unit=" batches", leave=False, disable=None)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        checks = (pool.map(_fault, files[batch]) for batch in bar(desc="checking images"))
        if faults := [fault for check in checks for fault in check if fault]:
            raise DorbError(f"{len(faults):,} of the images cannot be read: {some(faults)}")
        for batch in bar(desc="encoding images"):
            grids = encoder(list(pool.map(partial(read_picture, size=size), files[batch])))
            yield from map(Regions, (image.file for image in images[batch]), files[batch], grids)


def _fault(file: str) -> str | None:
    try:
        read_picture(file, 1)
    except DorbError as error:
        return str(error)
    return None
