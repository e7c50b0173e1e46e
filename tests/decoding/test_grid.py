import torch
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.decoding.grid import Grid


@given(st.lists(st.integers(3, 7), min_size=1, max_size=12))
def test_each_owner_gets_its_rows_in_order_and_only_the_owners_in_use_get_room(owners):
    grid, rows = Grid(torch.tensor(owners)), torch.arange(1, len(owners) + 1)
    cells = grid.spread(rows)
    assert cells.shape == (max(owners) - min(owners) + 1, max(map(owners.count, owners)))
    for owner, own in zip(range(8)[grid.owners], cells, strict=True):
        assert own[own > 0].equal(rows[torch.tensor(owners) == owner])
    assert grid.collect(cells).equal(rows)
