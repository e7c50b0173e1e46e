"""Picks the precision and the batch sizes for this machine, and whether a model needs LoRA."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch

from dorb_fairseq.tuning.settings import Flags

# Each weight in float32, with its gradient and Adam's two moments. In the host's memory there are
# also its average and the copies that judging and saving make.
_BYTES_A_WEIGHT = {"gpu": 16, "host": 20}
_SHARE_FOR_WEIGHTS = 0.6
_FIRST_WITH_TENSOR_CORES = (7, 0)
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # bytes, or "max"


@dataclass(frozen=True)
class Machine:
    gpus: int  # `fairseq-train` uses them all
    gpu_bytes: int  # of the smallest
    host_bytes: int
    flags: Flags

    @classmethod
    def find(cls, training: Flags) -> "Machine":
        host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
            host = min(host, int(limit))
        count = 0 if "cpu" in training else torch.cuda.device_count()
        gpus = [torch.cuda.get_device_properties(index) for index in range(count)]
        has_precision = any(name.endswith(("fp16", "bf16")) for name in training)
        is_mixed = gpus and all((x.major, x.minor) >= _FIRST_WITH_TENSOR_CORES for x in gpus)
        flags: Flags = {"amp": []} if is_mixed and not has_precision else {}
        return cls(count, min((x.total_memory for x in gpus), default=0), host, flags)

    def fits_whole(self, weights: int) -> bool:
        """Whether all of a model's weights can be trained."""
        on_gpu, on_host = (weights * size for size in _BYTES_A_WEIGHT.values())
        if not self.gpus:
            return on_gpu + on_host <= _SHARE_FOR_WEIGHTS * self.host_bytes
        return (
            on_gpu <= _SHARE_FOR_WEIGHTS * self.gpu_bytes and self.gpus * on_host <= self.host_bytes
        )

    @property
    def batches_to_probe(self) -> tuple[int, ...]:
        """The first that fits is taken. A CPU starts small, since a probe's time counts too."""
        return (64, 16, 4, 1) if self.gpus else (8, 2, 1)
