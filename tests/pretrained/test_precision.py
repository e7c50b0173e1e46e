"""T5 and Pegasus, whose activations overflow float16, under the flags that ask for it."""

import shutil

import pytest
import torch
import transformers

from dorb_fairseq.models.hf import precision
from tests import toy

RL = "--criterion scst --rewards chrf --max-output-length 4 --max-update 1 --disable-validation"


@pytest.fixture(autouse=True)
def _choose_anew():
    precision._wider_type.cache_clear()
    yield
    precision._wider_type.cache_clear()


@pytest.fixture(scope="module")
def loud_t5(pretrained, tmp_path_factory):
    """As in the real one, the feed-forward layers' outputs lie beyond float16's 65,504."""
    system = pretrained("t5")
    folder = shutil.copytree(system.folder, tmp_path_factory.mktemp("loud") / "model")
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    for name, weight in network.named_parameters():
        if "DenseReluDense" in name:
            weight.data *= 1000
    network.save_pretrained(folder)
    return system.data, f"{system.flags} --hf-model {folder} {RL}"


def test_t5_trains_under_fp16(loud_t5, tmp_path):
    data, flags = loud_t5
    state = torch.load(toy.train(data, tmp_path, f"{flags} --fp16 --max-epoch 1"))
    assert state["optimizer_history"][-1]["num_updates"] == 1
    assert all(weight.isfinite().all() for weight in state["model"].values())


@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), torch.bfloat16), ((7, 0), torch.float)])
def test_t5_leaves_float16_under_autocast(loud_t5, monkeypatch, capability, dtype):
    model, criterion, batch = toy.build(*loud_t5)
    criterion.curriculum.start({"chrf": 0.0})
    with monkeypatch.context() as gpu:
        gpu.setattr(torch.cuda, "is_available", lambda: True)
        gpu.setattr(torch.cuda, "get_device_capability", lambda: capability)
        precision.in_place_of_float16(model.network.config)
    with torch.autocast("cpu", torch.float16):
        assert criterion(model, batch)[0].isfinite()
    with torch.autocast("cpu", torch.float16):
        assert model(**batch["net_input"])[0].dtype == dtype
    assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize(
    ("kind", "is_spared"), [("flan", True), ("pegasus", True), ("bart", False)]
)
def test_only_models_that_overflow_are_spared_float16(pretrained, kind, is_spared):
    system = pretrained(kind)
    model = toy.build(system.data, system.flags)[0].half()  # as `fairseq-generate --fp16` does
    assert (model.network.dtype != torch.float16) == is_spared
