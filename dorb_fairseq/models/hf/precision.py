"""Keeps float16 from the models whose activations overflow it."""

import functools
import logging
from typing import Any

import torch

logger = logging.getLogger(__name__)

_OVERFLOWING = ("t5", "pegasus", "gemma")  # parts of a model type, as in mt5 and bigbird_pegasus
_FIRST_GPU_WITH_BFLOAT16 = (8, 0)  # compute capability


def in_place_of_float16(config: Any) -> torch.dtype:
    """The type that this model computes in when float16 is asked for."""
    if not any(family in config.model_type for family in _OVERFLOWING):
        return torch.float16
    return _wider_type(config.model_type)


def steer_autocast(config: Any, device_type: str) -> None:
    """Replaces float16 until the end of the open autocast block, if there is one.

    fairseq opens that block around the criterion for `--amp`, and takes no type for it.
    """
    is_on = torch.is_autocast_enabled(device_type)
    if is_on and torch.get_autocast_dtype(device_type) == torch.float16:
        dtype = in_place_of_float16(config)
        if dtype == torch.float32:
            torch.set_autocast_enabled(device_type, False)
        else:
            torch.set_autocast_dtype(device_type, dtype)


@functools.cache  # so that it is logged once
def _wider_type(model_type: str) -> torch.dtype:
    is_old_gpu = (
        torch.cuda.is_available() and torch.cuda.get_device_capability() < _FIRST_GPU_WITH_BFLOAT16
    )
    name = "float32" if is_old_gpu else "bfloat16"
    logger.info("%s models overflow float16, so this one computes in %s", model_type, name)
    return getattr(torch, name)
