"""Has the C library keep the memory that a CPU's tensors free.

glibc hands each large block back to the system, which must then zero the next one page by page.
Even with huge pages, that is a tenth of an update.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # options of `mallopt`
_KEEPING = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
# Once told a value, glibc no longer adapts its thresholds. These are the ones that it would reach.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """For the whole process, if the model is on the CPU. What was kept goes back at the end."""
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    for option in _KEEPING.items():
        library.mallopt(*option)
    try:
        yield
    finally:
        for option in _USUAL.items():
            library.mallopt(*option)
        library.malloc_trim(ctypes.c_size_t(0))
