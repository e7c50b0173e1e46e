"""One test for each fix to fairseq. Those for processes and Hydra are in test_programs.py."""

import argparse
import dataclasses
import importlib
import os
import subprocess
import sys
from importlib.machinery import FileFinder
from pathlib import Path

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils, distributed_utils, meters, tasks
from fairseq.dataclass.configs import CommonConfig, DistributedTrainingConfig, FairseqConfig
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

import dorb_fairseq_compat
from dorb_fairseq.errors import DorbError
from tests import toy

HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"


def python(code, **kwargs):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **kwargs)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_other_programs_load_nothing_but_the_hook(tmp_path):
    code = "import sys; print([m for m in sys.modules if m.startswith(('dorb', 'torch', 'hydra'))])"
    assert python(code, cwd=tmp_path) == "['dorb_fairseq_compat']"


def test_other_dataclasses_are_left_alone():
    @dataclasses.dataclass
    class Point:
        x: int = 0

    assert Point.__hash__ is None
    assert dataclasses._process_class.__module__ == "dataclasses"
    assert isinstance(hash(DistributedTrainingConfig()), int)


def test_checkpoints_load_but_arbitrary_objects_still_do_not(tmp_path):
    state = {"args": argparse.Namespace(a=1), "counts": np.arange(3), "bleu": np.float64(2)}
    torch.save(state, tmp_path / "inert.pt")
    loaded = torch.load(tmp_path / "inert.pt")
    assert (loaded["args"].a, loaded["counts"].tolist(), loaded["bleu"]) == (1, [0, 1, 2], 2)

    torch.save({"model": Path("anything")}, tmp_path / "other.pt")
    with pytest.raises(DorbError, match=r"holds a pathlib.*Path, which torch refuses"):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "other.pt"))


def test_checkpoints_of_earlier_fairseq_versions_load(tmp_path, monkeypatch):
    monkeypatch.setattr(meters.AverageMeter, "__module__", "fairseq.meters")
    cfg = OmegaConf.create({"optimization": {"lr": [0.25]}, "task": {"data": "x", "n": None}})
    old = {"cfg": cfg, "meters": [meters.AverageMeter(), meters.TimeMeter(n=3)]}
    torch.save(old, tmp_path / "old.pt")
    monkeypatch.undo()
    loaded = torch.load(tmp_path / "old.pt")
    assert (loaded["cfg"], loaded["meters"][0].count, loaded["meters"][1].n) == (cfg, 0, 3)


def test_a_loaded_encoder_reads_padded_batches_with_its_current_weights(copy_data):
    model, _, batch = toy.build(copy_data, f"{toy.TRANSFORMER} --dropout 0")
    model.load_state_dict(model.state_dict())  # which arms the fast path
    with torch.no_grad():
        model.encoder.layers[0].fc1.weight += 1
        evaluating = model.eval()(**batch["net_input"])[0]
        torch.testing.assert_close(evaluating, model.train()(**batch["net_input"])[0])


def test_bart_reads_its_own_sources_before_and_after_a_beam_search(copy_data):
    model, criterion, batch = toy.build(copy_data, toy.BART)
    task = criterion.task
    expected = model.eval()(**batch["net_input"])[0]
    generator = task.build_generator([model], argparse.Namespace(beam=2, max_len_b=3))
    torch.testing.assert_close(model(**batch["net_input"])[0], expected, rtol=0, atol=0)

    best = [beam[0]["score"] for beam in task.inference_step(generator, [model], batch)]
    torch.testing.assert_close(model(**batch["net_input"])[0], expected, rtol=0, atol=0)
    # Called as a module, the generator searches with a copy of the source for each beam.
    torch.testing.assert_close(best, [beam[0]["score"] for beam in generator(batch)])


def test_hydra_finds_its_plugins_without_find_module(monkeypatch):
    monkeypatch.delattr(FileFinder, "find_module", raising=False)  # as on Python 3.12
    found, _ = Plugins._scan_all_plugins([importlib.import_module("hydra._internal.core_plugins")])
    assert "BasicLauncher" in {plugin.__name__ for kind in found.values() for plugin in kind}


def test_the_mbart_task_loads_data(copy_data):
    task = tasks.setup_task(toy.parse(copy_data, f"{toy.MBART} {toy.MBART_TASK}"))
    assert toy.validation_batch(task)["target"][0].max() == task.tgt_dict.index("[de]")


def test_torchrun_gives_each_process_its_own_device(monkeypatch):
    for name, value in {"WORLD_SIZE": "8", "RANK": "6", "LOCAL_RANK": "2"}.items():
        monkeypatch.setenv(name, value)
    cfg = DistributedTrainingConfig()
    distributed_utils._infer_torch_distributed_launch_init(cfg)
    assert (cfg.distributed_rank, cfg.device_id) == (6, 2)


@pytest.mark.parametrize(("has_gpu", "backend"), [(False, "gloo"), (True, "nccl")])
def test_processes_connect_in_a_way_that_suits_their_devices(monkeypatch, has_gpu, backend):
    def connect(backend, **_):
        raise ConnectionError(backend)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.distributed, "init_process_group", connect)
    cfg = FairseqConfig(common=CommonConfig(), distributed_training=DistributedTrainingConfig())
    with pytest.raises(ConnectionError, match=backend):
        distributed_utils.distributed_init(cfg)


@pytest.mark.slow
def test_a_spawned_worker_finds_the_plugin_imported_before_fairseq(tmp_path):
    (tmp_path / "dorb_fairseq_job.py").write_text(
        """
import argparse, multiprocessing
import dorb_fairseq.errors  # as unpickling a job's arguments would

def work():
    from fairseq import criterions, utils
    utils.import_user_module(argparse.Namespace(user_dir="dorb_fairseq"))
    return "dorb" in criterions.CRITERION_REGISTRY

def main():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print("registered:", pool.apply(work))
"""
    )
    output = python("import dorb_fairseq_job; dorb_fairseq_job.main()", cwd=tmp_path)
    assert output.endswith("registered: True")


def test_a_repeated_ngram_is_blocked():
    from fairseq.ngram_repeat_block import NGramRepeatBlock

    tokens = torch.tensor([[2, 5, 6, 5, 1, 1]])  # the generator's buffer ends in padding
    blocked = NGramRepeatBlock(2, use_extension=False)(tokens, torch.zeros(1, 8), 1, 1, 3)
    assert blocked.isinf().nonzero().tolist() == [[0, 6]]


@pytest.mark.parametrize(
    ("setting", "own", "expected"),
    [("always [madvise]", {}, "1"), ("[never]", {}, None), ("[madvise]", {HUGE_PAGES: "0"}, "0")],
)
def test_huge_pages_are_asked_for_where_that_is_needed(monkeypatch, setting, own, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment := dict(own))
        patch.setattr(Path, "exists", lambda _: True)
        patch.setattr(Path, "read_text", lambda _: setting)
        dorb_fairseq_compat.use_huge_pages()
    assert environment.get(HUGE_PAGES) == expected
