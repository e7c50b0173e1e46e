from argparse import Namespace
from dataclasses import asdict

import pytest
import torch

from dorb_fairseq.decoding.beam import Beam
from tests import toy


def ours_and_fairseqs(model, criterion, batch, flags):
    task = criterion.task
    generator = task.build_generator([model.eval()], Namespace(**asdict(flags)))
    expected = [
        found[0]["tokens"].tolist() for found in task.inference_step(generator, [model], batch)
    ]
    limits = torch.full((len(expected),), flags.max_len_b)
    with torch.no_grad():
        tokens = criterion.sampler.policy(model, batch, limits=limits).beam_search(flags).tokens
    return [row[row != task.target_dictionary.pad()].tolist() for row in tokens], expected


@pytest.fixture(scope="module")
def half_trained(copy_data, fine_tune):
    model, criterion, batch = toy.build(copy_data, f"{fine_tune} --criterion scst")
    model.load_state_dict(torch.load(toy.parse(copy_data, fine_tune).finetune_from_model)["model"])
    return model, criterion, batch


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        Beam(),
        Beam(beam=1),
        Beam(beam=12),
        Beam(lenpen=0),
        Beam(lenpen=3),
        Beam(unkpen=-9, max_len_b=8),
        Beam(min_len=5),
        Beam(max_len_b=3),
        Beam(beam=3, min_len=6, no_repeat_ngram_size=2),
    ],
    ids=str,
)
def test_outputs_are_those_of_fairseqs_generator(half_trained, flags):
    ours, expected = ours_and_fairseqs(*half_trained, flags)
    assert ours == expected
    assert len(set(map(tuple, ours))) > (0 if flags.unkpen else 3)


@pytest.mark.parametrize(
    "model",
    [toy.LSTM, f"{toy.TRANSFORMER} --sampler generic", f"{toy.MBART} {toy.MBART_TASK}"],
    ids=["LSTM", "generic", "mBART"],
)
def test_other_models_too(copy_data, model):
    model, criterion, batch = toy.build(copy_data, f"{model} --criterion scst")
    with torch.no_grad():
        for parameter in model.parameters():  # so that outputs depend on the source
            parameter += 0.5 * torch.randn_like(parameter)
    ours, expected = ours_and_fairseqs(model, criterion, batch, Beam(max_len_b=8))
    assert ours == expected


def test_a_diverged_model_writes_nothing(copy_data):
    model, criterion, batch = toy.build(copy_data, f"{toy.TRANSFORMER} --criterion scst")
    with torch.no_grad():
        model.decoder.output_projection.weight.fill_(torch.nan)
        tokens = criterion.sampler.policy(model.eval(), batch).beam_search(Beam()).tokens
    assert tokens.tolist() == [[criterion.task.target_dictionary.eos()]] * 12
