import pytest

from dorb_fairseq.corpora.captions import read_captions
from dorb_fairseq.corpora.table import open_table
from dorb_fairseq.corpora.table_columns import Columns
from dorb_fairseq.corpora.table_rows import Layout
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward


def test_images_are_refused_but_not_a_table_with_a_column_image_id(nli, tmp_path):
    reward, path = load_reward(f"faithfulness:model={nli}"), tmp_path / "a.csv"
    path.write_text("source,image_id\nthe cat is a dog,7\n")
    with open_table({"train": [path]}, Columns(None, None, Layout()), {}) as table:
        rows = list(table.splits["train"])
    reward.check_examples(rows)
    assert reward(["a cat"], rows)[0] == reward(["a cat"], [Example("the cat is a dog", [])])[0]

    path.write_text("7.jpg,a cat\n")
    with pytest.raises(DorbError, match="is of an image"):
        reward.check_examples(list(read_captions([path], "train")))
