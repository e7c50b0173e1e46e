"""`--store-ema` for this package's models.

fairseq's step fails on integer buffers, such as our checksums. It also decays a tied weight once
for each of its names.
"""

from typing import Any

import torch
from fairseq.models.ema import EMA

_fairseq_step = EMA._step_internal


@torch.no_grad()
def _step(ema: Any, new_model: Any, updates: int | None = None) -> None:
    if not getattr(new_model, "averages_each_weight_once", False):
        _fairseq_step(ema, new_model, updates)
        return
    latest, seen = new_model.state_dict(), set()
    for name, held in ema.model.state_dict(keep_vars=True).items():
        if held.is_floating_point() and id(held) not in seen:
            seen.add(id(held))
            average = ema.fp32_params.get(name, held)  # apart from `held` under --ema-fp32
            held.copy_(average.lerp_(latest[name].to(average), 1 - ema.decay))


EMA._step_internal = _step
