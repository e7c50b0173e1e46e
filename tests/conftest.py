import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Tests run side by side, one on each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make half a million lasting objects, which the garbage collector need not walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and the baseline model, which lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real corpora in ../shared")
    return folder


@pytest.fixture(scope="session")
def copy_data(tmp_path_factory):
    """A stock data-bin whose targets copy their sources."""
    from tests import toy

    splits = {"train": toy.copy_pairs(88, seed=1), "valid": toy.copy_pairs(12, seed=2)}
    return toy.binarize(tmp_path_factory.mktemp("copy"), splits)


@pytest.fixture(scope="session")
def fine_tune(copy_data, tmp_path_factory):
    """The flags that fine-tune a tiny Transformer, half trained on `copy_data`."""
    from tests import toy

    flags = (
        f"{toy.TRANSFORMER} --lr 5e-3 --max-update 110 --validate-interval 99 --save-interval 99"
    )
    checkpoint = toy.train(copy_data, tmp_path_factory.mktemp("mle"), flags)
    return f"{toy.TRANSFORMER} --finetune-from-model {checkpoint} --validate-interval 99"


@pytest.fixture
def on_any_cpu_bfloat16(monkeypatch):
    """Or `--bf16` would give way to float32 on some machines."""
    monkeypatch.setattr("dorb_fairseq.criterions.settings.has_bfloat16_units", lambda: True)


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
