import copy
import functools
import os
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import settings
from omegaconf import DictConfig, ListConfig, nodes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Tests run side by side, one on each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def _copy_without_ancestors(node, memo):
    twin = object.__new__(type(node))
    metadata = copy.copy(node._metadata)
    metadata.flags = dict(metadata.flags)
    metadata.resolver_cache = metadata.resolver_cache.copy()
    vars(twin).update(vars(node), _metadata=metadata)
    held = "_val" if isinstance(node, nodes.ValueNode) else "_content"
    vars(twin)[held] = copy.deepcopy(vars(node)[held], memo)
    if held == "_content":
        twin._re_parent()
    return twin


# Most of a toy `fairseq-train` is spent on its config: with each value that OmegaConf 2.0 copies
# it copies the whole tree above, and Hydra parses the same 300 overrides anew. Tests that start a
# program of its own still run both as they are.
for _kind in (DictConfig, ListConfig, *nodes.ValueNode.__subclasses__()):
    _kind.__deepcopy__ = _copy_without_ancestors
_parse = functools.cache(OverridesParser.create().parse_rule)
OverridesParser.parse_rule = lambda self, text, rule: copy.copy(_parse(text, rule))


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
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
