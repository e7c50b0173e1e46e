import math

import pytest
import torch

from dorb_fairseq.objectives import lists

LISTED = torch.tensor([[True, True, True, False]])  # the last repeats another sample


def test_risk_by_hand():
    scores = torch.tensor([[math.log(3) / 5, 0, 0, 9]])  # shares of 3/5, 1/5 and 1/5
    risk = lists.risk(scores, torch.tensor([[0.5, 1, 0, 7]]), LISTED)
    assert risk.item() == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("scores", "rewards", "expected"),
    [
        ([-1, -2, -3, 0], [3, 2, 1, 0], 0),
        ([-1, -1, -1, 0], [3, 2, 1, 0], (0.001 + 0.001 + 0.002) / 3),
        ([-3, -1, -2, 0], [3, 2, 1, 9], (2.001 + 1.002) / 3),
        ([-3, -1, -2, 0], [1, 1, 1, 9], 0),
    ],
)
def test_the_ranking_loss_by_hand(scores, rewards, expected):
    loss = lists.ranking_loss(torch.tensor([scores]).float(), torch.tensor([rewards]), LISTED)
    assert loss.item() == pytest.approx(expected, abs=1e-6)
