"""`--store-ema`, against the average of the checkpoints of each update."""

import pytest
import torch

from tests import toy
from tests.pretrained.conftest import pretrained  # noqa: F401

EMA = "--store-ema --ema-decay 0.75 --lr 1e-2 --batch-size 2 --disable-validation"


def assert_averages_two_updates(data, folder, flags):
    """The second is made after resuming."""
    first = torch.load(toy.train(data, folder, f"{flags} {EMA} --max-update 1"))
    second = torch.load(toy.train(data, folder, f"{flags} {EMA} --max-update 2"))
    before, after = first["extra_state"]["ema"], second["extra_state"]["ema"]
    assert any(not weight.is_floating_point() for weight in after.values())
    assert any(not weight.equal(before[name]) for name, weight in after.items())
    for name, weight in second["model"].items():
        expected = 0.75 * before[name] + 0.25 * weight if weight.is_floating_point() else weight
        torch.testing.assert_close(after[name], expected, msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "--lora-rank 2 --ema-fp32"])
def test_a_pretrained_model_with_tied_weights(pretrained, tmp_path, more):  # noqa: F811
    system = pretrained("t5")
    assert_averages_two_updates(system.data, tmp_path, f"{system.flags} {more}")


def test_the_question_model_with_its_checksum(system, tmp_path):
    squad = system("squad")
    assert_averages_two_updates(squad.data, tmp_path, squad.flags)
