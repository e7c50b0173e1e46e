import json
import sys
from importlib.machinery import PathFinder

import numpy as np
import pytest
import torch

from dorb_fairseq.decoding.policy import Policy
from scripts.benchmarks import common, corpus, defaults, update
from scripts.benchmarks.plain import PlainLeaveOneOut, PlainRollouts, PlainScst
from tests import toy

K = 3


@pytest.fixture
def untrained(copy_data):
    """A task, a batch, and a model that says only real words, and soon ends."""
    model, criterion, batch = toy.build(copy_data, f"{toy.TRANSFORMER} --dropout 0")
    dictionary, projection = criterion.task.target_dictionary, model.decoder.output_projection
    bias = torch.tensor([0 if symbol in toy.WORDS else -1e4 for symbol in dictionary.symbols])
    bias[dictionary.eos()] = 1
    projection.bias = torch.nn.Parameter(bias)
    return criterion.task, model, batch


def gradient(criterion, model, batch):
    model.train().zero_grad()
    criterion(model, batch)[0].backward()
    return {name: x.grad.clone() for name, x in model.named_parameters() if x.grad is not None}


def spy(monkeypatch, method, chunks_of):
    """A list that fills with the outputs of one of Policy's methods, as (input, tokens)."""
    outputs, real = [], getattr(Policy, method)

    def recording(policy, *arguments, **options):
        result = real(policy, *arguments, **options)
        chunks = list(chunks_of(result))
        for inputs, tokens in chunks:
            outputs.extend(zip(inputs.tolist(), (x[x != 1] for x in tokens), strict=True))
        return result if method == "sample" else iter(chunks)

    monkeypatch.setattr(Policy, method, recording)
    return outputs


def never_end_at_once(model, eos):
    """Both ways bar an empty output in sampling. The plain way does not in its forward pass."""

    def bar(module, arguments, scores):
        if scores.dim() == 3 and scores.size(1) > 1:
            scores[:, 0, eos] = -1e4

    model.decoder.output_projection.register_forward_hook(bar)


@pytest.mark.parametrize("name", ["scst", "apdc"])
def test_the_plain_way_finds_our_gradient_from_our_samples(name, untrained, monkeypatch):
    task, model, batch = untrained
    sampled = spy(monkeypatch, "sample", lambda outputs: [outputs])
    rollouts = spy(monkeypatch, "complete", lambda chunks: chunks)
    flags = {"rollouts": K} if name == "apdc" else {}
    ours = gradient(common.build_criterion(task, name, sample_max_len_b=60, **flags), model, batch)

    rows = range(len(batch["id"]))
    samples = [[tokens for row, tokens in sampled if row == wanted] for wanted in rows]
    endings = [[tokens for row, tokens in rollouts if row == wanted] for wanted in rows]
    calls = []

    def replay(model, inputs, prefixes=None, is_greedy=False):
        calls.append(prefixes)
        if is_greedy or len(calls) == 1:
            return [outputs[is_greedy] for outputs in samples]
        step = 0 if prefixes is None else prefixes.size(1)
        due = [(row, x) for row in rows for x in endings[row][step * K : (step + 1) * K]]
        sources = batch["net_input"]["src_tokens"][[row for row, _ in due]]
        assert torch.equal(inputs["src_tokens"], sources)
        assert not step or torch.equal(prefixes, torch.stack([x[:step] for _, x in due]))
        return [tokens for _, tokens in due]

    plain = PlainRollouts(task, K) if name == "apdc" else PlainScst(task)
    monkeypatch.setattr(plain, "generate", replay)
    never_end_at_once(model, task.target_dictionary.eos())
    assert max(x.abs().max() for x in ours.values()) > 0.01
    torch.testing.assert_close(gradient(plain, model, batch), ours, rtol=1e-3, atol=1e-5)


def test_plain_leave_one_out_finds_our_gradient_too(untrained, monkeypatch):
    task, model, batch = untrained
    sampled = spy(monkeypatch, "sample", lambda outputs: [outputs])
    flags = {"advantage": "leave_one_out", "rewards": "bleu,chrf", "sample_temperature": 0.6}
    ours = gradient(
        common.build_criterion(task, "scst", sample_max_len_b=60, **flags), model, batch
    )

    plain = PlainLeaveOneOut(task)
    monkeypatch.setattr(plain, "generate", lambda *_: [tokens for _, tokens in sampled])
    never_end_at_once(model, task.target_dictionary.eos())
    assert max(x.abs().max() for x in ours.values()) > 0.01
    torch.testing.assert_close(gradient(plain, model, batch), ours, rtol=1e-3, atol=1e-5)


def test_the_plain_way_samples_from_the_model_after_a_prefix(untrained):
    task, model, batch = untrained
    count, eos = 2000, task.target_dictionary.eos()
    inputs = {name: x[[0] * count] for name, x in batch["net_input"].items()}
    prefix = batch["target"][0, :2]
    outputs = PlainScst(task).generate(model, inputs, prefix.repeat(count, 1))

    one = {name: x[:1] for name, x in inputs.items()}
    scores, _ = model(**one | {"prev_output_tokens": torch.tensor([[eos, *prefix]])})
    expected = scores[0, -1].softmax(0).detach()
    drawn = torch.stack([output[:3] for output in outputs])
    assert (drawn[:, :2] == prefix).all()
    shares = drawn[:, 2].bincount(minlength=len(expected)) / count
    torch.testing.assert_close(shares, expected, rtol=0, atol=0.04)


def test_every_run_times_the_same_batches(untrained):
    def ids(numpy_seed):
        np.random.seed(numpy_seed)
        return [x["id"].tolist() for x in common.spread_batches(untrained[0], 4, 3, "train")]

    assert ids(1) == ids(2)


@pytest.mark.parametrize("name", ["scripts", "examples"])
def test_an_installed_package_of_the_same_name_does_not_hide_ours(name, tmp_path):
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").touch()
    found = PathFinder.find_spec(name, [str(toy.ROOT), str(tmp_path)])
    assert found.submodule_search_locations == [str(toy.ROOT / name)]


@pytest.mark.slow
def test_the_main_benchmark_makes_its_own_model_and_keeps_it(tmp_path, monkeypatch, capsys):
    splits = {"train": list(corpus.pairs(16, seed=1)), "valid": list(corpus.pairs(4, seed=2))}
    corpus.binarize(splits, corpus.pieces(), tmp_path / "data")
    monkeypatch.setattr(defaults, "data", lambda: tmp_path / "data")
    monkeypatch.setattr(defaults, "FOLDER", tmp_path)
    monkeypatch.setattr(defaults, "SHAPE", {x: 1 if "layers" in x else 4 for x in defaults.SHAPE})
    monkeypatch.setattr(defaults, "_TRAINING", f"{defaults._TRAINING} --max-update 1")
    monkeypatch.setattr(sys, "argv", ["update", "--batch=1", "--batches=1", "--rollouts=1"])
    capsys.readouterr()

    update.main()
    printed = capsys.readouterr()
    assert "making" in printed.err
    speed_ups = json.loads(printed.out)["speed_up"]
    assert list(speed_ups) == ["scst generic", "scst tuned", "rollouts generic", "rollouts tuned"]
    defaults.checkpoint(tmp_path / "data")
    assert "making" not in capsys.readouterr().err
