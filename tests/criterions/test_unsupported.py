import pytest
from fairseq import distributed_utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from dorb_fairseq.errors import DorbError
from tests import toy


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--ddp-backend fully_sharded", "--ddp-backend fully_sharded"),
        ("--model-parallel-size 2", "--model-parallel-size"),
        ("--pipeline-model-parallel", "--pipeline-model-parallel"),
        ("--distributed-world-size 2 --base-layers 1", "--base-layers"),
        ("--distributed-world-size 2 --ddp-backend slowmo", "--ddp-backend slowmo"),
        ("--distributed-world-size 2 --use-bmuf", "--use-bmuf"),
        ("--quant-noise-scalar 0.5", "--quant-noise-scalar"),
    ],
)
def test_a_flag_that_would_spoil_sampling_is_refused_at_once(copy_data, tmp_path, flags, named):
    with pytest.raises(DorbError, match=f"--criterion scst cannot train with {named}: "):
        toy.train(copy_data, tmp_path / "run", f"{toy.TRANSFORMER} --criterion scst {flags}")
    assert not (tmp_path / "run").exists()


def test_other_criteria_keep_those_backends(copy_data):
    flags = toy.parse(copy_data, f"{toy.TRANSFORMER} --ddp-backend fully_sharded")
    assert distributed_utils.is_master(convert_namespace_to_omegaconf(flags).distributed_training)
