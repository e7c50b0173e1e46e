"""`--store-ema`, against the average worked out from the checkpoints of each update."""

import pytest
import torch

from tests import toy

MODEL = f"{toy.TRANSFORMER} --share-all-embeddings --decoder-normalize-before"
FLAGS = f"{MODEL} --disable-validation --lr 0.05 --save-interval-updates 1"


@pytest.fixture(scope="module")
def start(copy_data, tmp_path_factory):
    return toy.train(copy_data, tmp_path_factory.mktemp("start"), f"{FLAGS} --max-update 1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [("--criterion scst", 1e-6), ("--bf16 --ema-fp32", 0.02)],
    ids=["float32", "bfloat16"],
)
def test_the_average_starts_from_the_loaded_weights_and_resumes(
    copy_data, start, tmp_path, flags, tolerance
):
    flags = f"{FLAGS} {flags} --finetune-from-model {start} --store-ema --ema-decay 0.75"
    expected = toy.trained_weights(start)
    for updates in (1, 2):
        last = toy.train(copy_data, tmp_path, f"{flags} --max-update {updates}")
        trained = toy.trained_weights(last)
        expected = {name: 0.75 * x + 0.25 * trained[name] for name, x in expected.items()}
    average = torch.load(last)["extra_state"]["ema"]
    found = {name: average[name].float() for name in expected}
    torch.testing.assert_close(found, expected, rtol=tolerance / 2, atol=tolerance / 2)
