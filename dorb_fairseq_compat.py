"""Makes fairseq 0.12.2, from 2022, run on today's Python and torch.

A .pth file calls `install` when Python starts, since `import fairseq` fails before any
`--user-dir` is read. Each fix waits until its module is imported, so other programs pay for two
comparisons an import. This module stands outside `dorb_fairseq` because fairseq refuses a
`--user-dir` that was already imported by another path.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every program's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


def _run_with_hashable_dataclasses(run: Callable[[], None]) -> None:
    """Python 3.11 refuses unhashable dataclass defaults, which fairseq and Hydra are full of."""
    import dataclasses

    create = vars(dataclasses)["_process_class"]

    def create_hashable(*args: Any, **kwargs: Any) -> Any:
        cls = create(*args, **kwargs)
        if cls.__hash__ is None and cls.__module__.partition(".")[0] in ("fairseq", "hydra"):
            cls.__hash__ = object.__hash__
        return cls

    vars(dataclasses)["_process_class"] = create_hashable
    try:
        run()
    finally:
        vars(dataclasses)["_process_class"] = create


def _allow_checkpoint_contents(fairseq: Any) -> None:
    """torch 2.6 loads only listed types. These are inert, and the protection stays on."""
    import argparse
    import collections
    import typing

    import numpy as np
    from omegaconf import DictConfig, ListConfig, base, nodes
    from torch.serialization import add_safe_globals

    add_safe_globals([argparse.Namespace])

    # `--eval-bleu` leaves numpy counts among a checkpoint's meters.
    dtypes = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    add_safe_globals([np.ndarray, np.dtype, *dtypes])
    values: Any = (np.empty(0), np.float64(0))
    for rebuild in (value.__reduce__()[0] for value in values):
        for module in ("numpy.core", "numpy._core"):  # numpy 1 and 2
            add_safe_globals([(rebuild, f"{module}.multiarray.{rebuild.__name__}")])

    # Earlier fairseq versions stored their meters, and later their config, as objects.
    for name in ("AverageMeter", "StopwatchMeter", "TimeMeter"):
        meter = getattr(fairseq.meters, name)
        add_safe_globals([meter, (meter, f"fairseq.meters.{name}")])
    config: Any = [DictConfig, ListConfig, base.ContainerMetadata, base.Metadata, typing.Any]
    config += [*nodes.ValueNode.__subclasses__(), collections.defaultdict]
    add_safe_globals([*config, dict, list, bool, int, float, str])


def _disable_encoder_fast_path(fairseq: Any) -> None:
    """On torch 2 it dies with "Mask Type should be defined". It also reads stale weight copies."""
    layer = fairseq.modules.transformer_layer.TransformerEncoderLayerBase
    layer.can_use_fastpath = property(lambda self: False, lambda self, value: None)


def _configure_pytorch_ddp(fairseq: Any) -> None:
    """It fails on the fast path's weight copies, which get no gradient, and on CPU device ids."""
    wrappers = fairseq.models.distributed_fairseq_model
    layer = fairseq.modules.transformer_layer.TransformerEncoderLayerBase
    wrap = wrappers.DistributedDataParallel

    def wrap_model(module: Any, **options: Any) -> Any:
        if any(isinstance(part, layer) for part in module.modules()):
            options["find_unused_parameters"] = True
        if next(module.parameters()).is_cpu:
            options |= {"device_ids": None, "output_device": None}
        return wrap(module, **options)

    wrappers.DistributedDataParallel = wrap_model


def _resume_legacy_ddp_after_errors(fairseq: Any) -> None:
    """Out of memory under `--update-freq`, a process would never share its gradients again."""
    from contextlib import contextmanager

    @contextmanager
    def no_sync(self: Any) -> Any:
        before, self.accumulate_grads = self.accumulate_grads, True
        try:
            yield
        finally:
            self.accumulate_grads = before

    fairseq.distributed.LegacyDistributedDataParallel.no_sync = no_sync


def _allow_half_precision_anywhere(fairseq: Any) -> None:
    """`--bf16` turns on `--tpu`, and `--fp16` keeps its flat gradients under a GPU's number."""
    parse = fairseq.options.parse_args_and_arch

    def parse_for_this_machine(*args: Any, **kwargs: Any) -> Any:
        import torch

        parsed = parse(*args, **kwargs)
        flags = parsed[0] if isinstance(parsed, tuple) else parsed
        if getattr(flags, "bf16", False) and fairseq.utils.xm is None:  # no torch_xla
            flags.tpu = False
        if getattr(flags, "fp16", False) and not torch.cuda.is_available():
            flags.fp16_no_flatten_grads = True
        return parsed

    fairseq.options.parse_args_and_arch = parse_for_this_machine


def _unscale_amp_gradients_once(fairseq: Any) -> None:
    """`--amp` unscales one optimizer object and steps another, so torch unscales them again."""

    def step(self: Any) -> None:
        self.scaler.step(self.optimizer)
        self.scaler.update()

    fairseq.optim.AMPOptimizer.step = step


def _average_each_weight_once(fairseq: Any) -> None:
    """`--store-ema` decays a tied weight once for each of its names, and fails on integers."""
    from types import SimpleNamespace

    from fairseq.models.ema import EMA

    step, restore = EMA._step_internal, EMA.restore

    def step_distinct(self: Any, model: Any, updates: int | None = None) -> None:
        named = model.state_dict(keep_vars=True).items()
        distinct = {id(x): (name, x) for name, x in named if hasattr(x, "is_floating_point")}
        weights = {name: x.detach() for name, x in distinct.values() if x.is_floating_point()}
        step(self, SimpleNamespace(state_dict=lambda: weights), updates)

    def restore_whole(self: Any, weights: Any, build_fp32_params: bool = False) -> None:
        # Given no version number, a Transformer takes itself for an old one and drops a layer norm.
        restore(self, self.model.state_dict() | weights, build_fp32_params)

    EMA._step_internal, EMA.restore = step_distinct, restore_whole


def _give_mbart_task_its_args(fairseq: Any) -> None:
    """The mBART task still reads `args`, which its base class has renamed `cfg`."""
    from functools import cached_property

    task = fairseq.tasks.translation_from_pretrained_bart.TranslationFromPretrainedBARTTask
    task.args = cached_property(lambda self: self.cfg)  # which a subclass can still assign
    task.args.__set_name__(task, "args")


def _broadcast_objects_with_torch(fairseq: Any) -> None:
    """Rank 0 sends a loaded checkpoint's config through `torch.load`, which now refuses it."""
    import torch

    def broadcast(obj: Any, src_rank: int, group: Any, dist_device: Any) -> Any:
        box = [obj]
        torch.distributed.broadcast_object_list(box, src_rank, group, dist_device)
        return box[0]

    fairseq.distributed_utils._broadcast_object_slow = broadcast


def _read_local_rank(fairseq: Any) -> None:
    """`torchrun` names a process's GPU in LOCAL_RANK; fairseq would put them all on GPU 0."""
    infer = fairseq.distributed_utils._infer_torch_distributed_launch_init

    def infer_with_device(cfg: Any) -> None:
        infer(cfg)
        cfg.device_id = int(os.environ.get("LOCAL_RANK", cfg.device_id))

    fairseq.distributed_utils._infer_torch_distributed_launch_init = infer_with_device


def _connect_cpus_with_gloo(fairseq: Any) -> None:
    """The default backend, NCCL, connects only GPUs."""
    connect = fairseq.distributed_utils.distributed_init

    def connect_these_devices(cfg: Any) -> int:
        import torch

        flags = getattr(cfg, "distributed_training", cfg)  # or it is a flat Namespace
        is_on_cpu = getattr(cfg, "common", cfg).cpu or not torch.cuda.is_available()
        if is_on_cpu and flags.distributed_backend == "nccl":
            flags.distributed_backend = "gloo"
        return connect(cfg)

    fairseq.distributed_utils.distributed_init = connect_these_devices


def _block_repeated_ngrams(fairseq: Any) -> None:
    """Without its CUDA kernel, `--no-repeat-ngram-size` compares padding and so blocks nothing."""
    from fairseq.ngram_repeat_block import NGramRepeatBlock

    block = NGramRepeatBlock._no_repeat_ngram

    def block_so_far(self: Any, tokens: Any, lprobs: Any, bsz: int, beam: int, step: int) -> Any:
        return block(self, tokens[:, : step + 1], lprobs, bsz, beam, step)

    NGramRepeatBlock._no_repeat_ngram = block_so_far


def _share_barts_sources_only_in_beam_search(fairseq: Any) -> None:
    """Once a generator is built, BART takes each few rows of any batch for beams of one source."""
    from fairseq.models.bart import BARTModel
    from fairseq.sequence_generator import SequenceGenerator

    share, generate = BARTModel.set_beam_size, SequenceGenerator.generate
    del BARTModel.set_beam_size

    def generate_sharing(self: Any, *args: Any, **kwargs: Any) -> Any:
        barts = [x for x in self.model.models if isinstance(x, BARTModel) and self.beam_size > 1]
        for model in barts:
            share(model, self.beam_size)
        try:
            return generate(self, *args, **kwargs)
        finally:
            for model in barts:
                share(model, 1)
                vars(model.encoder).pop("reorder_encoder_out", None)

    SequenceGenerator.generate = generate_sharing


def _find_plugin_by_import(fairseq: Any) -> None:
    """`--user-dir` knows only folders: it misses an editable install and ignores a loaded one."""
    from pathlib import Path

    import_folder = fairseq.utils.import_user_module

    def import_user_module(args: Any) -> None:
        folder = Path(getattr(args, "user_dir", None) or ".")
        is_package = (folder / "__init__.py").is_file()
        by_name = folder == Path("dorb_fairseq") and not is_package
        loaded = folder.name == "dorb_fairseq" and is_package and folder.name in sys.modules
        if by_name or loaded:
            __import__("dorb_fairseq").register()
        else:
            import_folder(args)

    fairseq.utils.import_user_module = import_user_module


def _load_fairseq(run: Callable[[], None]) -> None:
    _run_with_hashable_dataclasses(run)
    for fix in (
        _allow_checkpoint_contents,
        _disable_encoder_fast_path,
        _configure_pytorch_ddp,
        _resume_legacy_ddp_after_errors,
        _allow_half_precision_anywhere,
        _unscale_amp_gradients_once,
        _average_each_weight_once,
        _give_mbart_task_its_args,
        _broadcast_objects_with_torch,
        _read_local_rank,
        _connect_cpus_with_gloo,
        _block_repeated_ngrams,
        _share_barts_sources_only_in_beam_search,
        _find_plugin_by_import,
    ):
        fix(sys.modules["fairseq"])


def _start_ema_from_loaded_weights(trainer: Any) -> None:
    """From a checkpoint that has no EMA, `--store-ema` reads weights that it has just deleted."""
    load = trainer.load_checkpoint

    def load_then_average(self: Any, *args: Any, **kwargs: Any) -> Any:
        flags = self.cfg.ema
        if not flags.store_ema:
            return load(self, *args, **kwargs)
        flags.store_ema = False
        try:
            extra_state = load(self, *args, **kwargs)
        finally:
            flags.store_ema = True
        self._build_ema()  # a copy of the model as it now is
        if "ema" in (extra_state or {}):
            self.ema.restore(extra_state["ema"])
            if flags.ema_fp32:
                self.ema.build_fp32_params(extra_state.get("ema_fp32_params"))
        return extra_state

    trainer.load_checkpoint = load_then_average


def _skip_overflows_without_a_gpu(trainer: Any) -> None:
    """After an overflow, which is routine under `--fp16`, the trainer puts a zero on the GPU."""
    import torch

    step = trainer.train_step

    def step_on_cpu(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.cfg.common.fp16 or torch.cuda.is_available():
            return step(self, *args, **kwargs)
        from unittest.mock import patch

        with patch.object(torch.Tensor, "cuda", lambda tensor: tensor):
            return step(self, *args, **kwargs)

    trainer.train_step = step_on_cpu


def _load_trainer(run: Callable[[], None]) -> None:
    run()
    for fix in (_start_ema_from_loaded_weights, _skip_overflows_without_a_gpu):
        fix(sys.modules["fairseq.trainer"].Trainer)


def _load_hydra_train(run: Callable[[], None]) -> None:
    """Hydra 1.0's error handler crashes on Python 3.10, hiding the error; this bypasses it."""
    os.environ.setdefault("HYDRA_FULL_ERROR", "1")
    run()


def _load_hydra_plugins(run: Callable[[], None]) -> None:
    """Hydra loads its plugins with `find_module(name).load_module(name)`, gone in Python 3.12."""
    import importlib
    import pkgutil
    from types import SimpleNamespace

    loader = SimpleNamespace(load_module=importlib.import_module)
    finder = SimpleNamespace(find_module=lambda name: loader)

    def walk_packages(**options: Any) -> Any:
        return ((finder, *found[1:]) for found in pkgutil.walk_packages(**options))

    run()
    vars(sys.modules["hydra.core.plugins"])["pkgutil"] = SimpleNamespace(
        walk_packages=walk_packages
    )


def _load_transformers(run: Callable[[], None]) -> None:
    """It imports these libraries if they are installed, and fails if they are for another torch.

    fairseq pulls in the newest torchaudio, whatever the torch.
    """
    for library in ("torchaudio", "torchvision"):
        try:
            __import__(library)
        except Exception:  # the loader's, or torch's on registering an operator
            sys.modules[library] = None  # type: ignore[assignment]  # Python's mark for "absent"
    run()


def use_huge_pages() -> None:
    """Before torch is imported. Each large tensor otherwise costs a page fault for every 4 KB."""
    from pathlib import Path

    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    if setting.exists() and "[madvise]" in setting.read_text():  # only to those who ask
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def _load_commands(run: Callable[[], None]) -> None:
    use_huge_pages()
    run()


_LOADERS = {
    "fairseq": _load_fairseq,
    "fairseq.trainer": _load_trainer,
    "fairseq_cli": _load_commands,
    "fairseq_cli.hydra_train": _load_hydra_train,
    "hydra.conf": _run_with_hashable_dataclasses,
    "hydra.core.plugins": _load_hydra_plugins,
    "transformers": _load_transformers,
}


class _Finder:
    """Finds a module in the usual way, and has it executed through its entry in `_LOADERS`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name == "omegaconf":
            # Hydra imports it first of all. By then pytest may have put its own finder ahead
            # of this one, and would load Hydra, a plugin of its, without the fix.
            sys.meta_path.remove(self)
            sys.meta_path.insert(0, self)
        if name not in _LOADERS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is not None and spec.loader is not None:
            import copy

            execute = spec.loader.exec_module
            spec.loader = copy.copy(spec.loader)  # it may serve other modules too
            spec.loader.exec_module = lambda module: _LOADERS[name](lambda: execute(module))
        return spec


def install() -> None:
    """Arranges for the fixes to be applied when fairseq is imported. Safe to repeat."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
