"""Refuses the flags of fairseq under which our criteria would go wrong without an error."""

from typing import Any

from fairseq.distributed import utils as distributed_utils
from omegaconf import OmegaConf

from dorb_fairseq.criterions import settings
from dorb_fairseq.errors import DorbError
from dorb_fairseq.patching import Method, around

_SPLITS_MODEL = "sampling needs the whole model in each process"
_LETS_MODELS_DRIFT = "each process has other weights, so no score would be the saved model's"
_SCORES_OTHERWISE = "its attention is quantized while sampling, and not while scoring the samples"


@around(distributed_utils, "is_master")
def _check_before_building(is_master: Method, flags: Any) -> bool:
    """This is fairseq's first call with the whole config at hand, before it builds any model."""
    if OmegaConf.is_config(flags):
        _check(flags._get_root())
    return is_master(flags)


def _check(cfg: Any) -> None:
    criterion = OmegaConf.select(cfg, "criterion._name")
    if not (criterion and settings.is_ours(cfg)):
        return
    processes = cfg.distributed_training
    backend, has_several = str(processes.ddp_backend), processes.distributed_world_size > 1
    has_experts = bool(getattr(cfg.model, "base_layers", 0))
    is_quantized = bool(getattr(cfg.model, "quant_noise_scalar", 0))
    for name, is_set, reason in (
        ("--ddp-backend fully_sharded", backend == "fully_sharded", _SPLITS_MODEL),
        ("--model-parallel-size", cfg.common.model_parallel_size > 1, _SPLITS_MODEL),
        ("--pipeline-model-parallel", processes.pipeline_model_parallel, _SPLITS_MODEL),
        ("--base-layers", has_several and has_experts, _SPLITS_MODEL),
        ("--ddp-backend slowmo", has_several and backend == "slowmo", _LETS_MODELS_DRIFT),
        ("--use-bmuf", has_several and cfg.optimization.use_bmuf, _LETS_MODELS_DRIFT),
        ("--quant-noise-scalar", is_quantized, _SCORES_OTHERWISE),
    ):
        if is_set:
            raise DorbError(f"--criterion {criterion} cannot train with {name}: {reason}")
