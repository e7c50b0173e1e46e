"""Toy runs get the config that `fairseq-train` and `fairseq-generate` would give them."""

import copy
from argparse import Namespace

import pytest
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf

from tests import configs, toy

UNUSUAL = (
    "--lr 0.5,0.25 --update-freq 2 --seed 7 --max-tokens 99 --bf16 --store-ema --sentence-avg "
    "--save-dir it's --adam-betas (0.5,0.6) --distributed-world-size 2 --ddp-backend no_c10d"
)


def described(node):
    """Each value with its type, since 1 == 1.0 == True."""
    if isinstance(node, Namespace):
        return Namespace, described(vars(node))
    if OmegaConf.is_config(node):
        return type(node), OmegaConf.is_struct(node), described(OmegaConf.to_container(node))
    if isinstance(node, dict):
        return {name: described(value) for name, value in node.items()}
    return repr(node)


def assert_converted_as_fairseq_does(args):
    ours = configs.convert(copy.deepcopy(args))
    assert described(ours) == described(convert_namespace_to_omegaconf(args))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        f"{toy.TRANSFORMER} --criterion dorb --rewards bleu,chrf:beta=1 {UNUSUAL}",
        f"{toy.LSTM} --criterion label_smoothed_cross_entropy --optimizer sgd --tokenizer moses "
        "-s en -t de --bpe subword_nmt --bpe-codes codes --lr-scheduler inverse_sqrt",
        f"{toy.MBART} {toy.MBART_TASK} --criterion scst",
        "--task webnlg --arch webnlg_lstm --criterion apdc",
        "--task text_to_text --arch hf_seq2seq --hf-model t5 --lora-rank 2 --criterion mixer",
    ],
    ids=["unusual", "legacy-parts", "legacy-task", "own-model", "pretrained"],
)
def test_training_flags(flags):
    assert_converted_as_fairseq_does(toy.parse("data", flags))


def test_generation_flags():
    flags = "data --path a.pt:b.pt --beam 2 --remove-bpe --scoring sacrebleu --print-alignment"
    assert_converted_as_fairseq_does(toy.parse_generation(flags))


def test_nothing_is_left_of_an_earlier_command():
    flags = f"{toy.TRANSFORMER} --criterion dorb"
    earlier = configs.convert(toy.parse("other", f"{flags} --rewards ter {UNUSUAL}"))
    earlier.criterion.rewards = "chrf"
    assert_converted_as_fairseq_does(toy.parse("data", flags))
