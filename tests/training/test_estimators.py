"""Each estimator against the truth, on a model small enough to enumerate every output."""

import itertools

import pytest
import torch

from dorb_fairseq.decoding.adapter import ModelAdapter
from dorb_fairseq.decoding.policy import Outputs, Policy
from tests import toy, toy_rewards

PAD, EOS, LIMIT = 1, 2, 3
COOL = "--sample-temperature 0.6"
FLAGS = (
    f"--criterion scst --rewards {toy.REWARDS}:uneven --dropout 0 --sentence-avg "
    f"--sample-max-len-a 0 --sample-max-len-b {LIMIT}"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pairs = [("a b a", "b a"), ("b", "a")]
    binary = toy.binarize(tmp_path_factory.mktemp("two_words"), {"train": pairs, "valid": pairs})
    for dictionary in binary.glob("dict.*"):  # without the words that pad its size
        dictionary.write_text("".join(dictionary.read_text().splitlines(keepends=True)[:2]))
    return binary


def build(data, flags):
    """A model with lively weights."""
    model, criterion, batch = toy.build(data, f"{FLAGS} {flags}")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.3)
    return model, criterion, batch


def enumerate_outputs(model, criterion, batch, row):
    """Every output with its probability and reward, from the model's forward pass alone."""
    words = [0, 3, 4, 5]
    outputs = [o for n in range(1, LIMIT + 1) for o in itertools.product(words, repeat=n)]
    previous = torch.tensor([[EOS, *o] + [PAD] * (LIMIT - len(o)) for o in outputs])
    tokens = batch["net_input"]["src_tokens"][row]
    source = tokens[tokens != PAD].expand(len(outputs), -1)
    all_odds = model(source, (source != PAD).sum(1), previous)[0].double()
    all_odds = (all_odds / criterion.cfg.sample_temperature).exp()

    probabilities = []
    for output, odds in zip(outputs, all_odds, strict=True):
        probability = 1.0
        for step, token in enumerate([*output, EOS][:LIMIT]):  # EOS at the limit is certain
            allowed = [*words, EOS] if step else words
            probability = probability * odds[step, token] / odds[step, allowed].sum()
        probabilities.append(probability)
    probabilities = torch.stack(probabilities)
    assert probabilities.sum().item() == pytest.approx(1)

    dictionary = criterion.task.target_dictionary
    example = criterion.codec.examples(batch)[row]
    rewards = toy_rewards.uneven([dictionary.string(o) for o in outputs], [example] * len(outputs))
    return outputs, probabilities, torch.tensor(rewards).double()


def gradient(loss, model):
    model.zero_grad()
    loss.backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        f"{toy.TRANSFORMER} --advantage greedy --samples 4000",
        f"{toy.TRANSFORMER} --advantage leave_one_out --samples 2",
        f"{toy.TRANSFORMER} --advantage rollout --samples 4000",
        f"{toy.TRANSFORMER} --advantage rollout --samples 4000 --rollouts 1 --rollout-stride 2",
        f"{toy.LSTM} --advantage rollout --samples 4000 --rollouts 2",
        f"{toy.TRANSFORMER} --advantage shaped --samples 4000",
        f"{toy.TRANSFORMER} --advantage learned --samples 4000",
        f"{toy.TRANSFORMER} {COOL} --advantage greedy --samples 4000",
        f"{toy.TRANSFORMER} {COOL} --advantage leave_one_out --samples 2 --sampler generic",
        f"{toy.TRANSFORMER} {COOL} --advantage rollout --samples 4000",
        f"{toy.LSTM} {COOL} --advantage shaped --samples 4000",
        f"{toy.TRANSFORMER} --sample-temperature 1.5 --advantage learned --samples 4000",
    ],
    ids=[
        *("greedy", "leave one out", "rollouts", "strided rollouts", "generic rollouts"),
        *("shaped", "learned", "cool greedy", "cool leave one out", "cool rollouts"),
        *("cool shaped", "hot learned"),
    ],
)
def test_mean_gradient_is_the_exact_policy_gradient(data, flags):
    model, criterion, batch = build(data, flags)
    enumerated = [enumerate_outputs(model, criterion, batch, row) for row in range(2)]
    exact = gradient(-sum((p * r).sum() for _, p, r in enumerated) / 2, model)

    if "leave_one_out" in flags:  # many small groups, in which a wrong baseline shows most
        dataset = criterion.task.dataset("valid")
        batch = dataset.collater([dataset[0], dataset[1]] * 2000)
    estimates = []
    for _ in range(6):
        loss, size, _ = criterion(model, batch)
        estimates.append(gradient(loss / size, model))
        criterion.update.estimator.finish_update()
    assert (torch.stack(estimates).mean(0) - exact).norm() < 0.03 * exact.norm()


@pytest.mark.slow
@pytest.mark.parametrize(
    "advantage", ["learned", "shaped", "rollout", "rollout --rollout-stride 2"]
)
def test_after_a_prefix_it_is_the_gradient_of_the_reward_given_the_prefix(data, advantage):
    flags = f"{toy.TRANSFORMER} --mixer-step 2 --samples 4000 --advantage {advantage}"
    model, criterion, batch = build(data, flags)
    row = int((batch["target"][:, -1] == EOS).nonzero())  # "b a", of which "b" is given
    first = int(batch["target"][row, 0])
    outputs, p, rewards = enumerate_outputs(model, criterion, batch, row)
    fits = torch.tensor([output[0] == first for output in outputs])
    _, other_p, other_rewards = enumerate_outputs(model, criterion, batch, 1 - row)
    value = (p * rewards)[fits].sum() / p[fits].sum() + (other_p * other_rewards).sum()
    exact = gradient(-value / 2, model)
    prefix = gradient(-model(**batch["net_input"])[0][row, 0].log_softmax(-1)[first] / 2, model)

    estimates = []
    for _ in range(4):
        loss, size, _ = criterion(model, batch)
        estimates.append(gradient(loss / size, model) - prefix)
        criterion.update.estimator.finish_update()
    assert (torch.stack(estimates).mean(0) - exact).norm() < 0.05 * exact.norm()


def test_the_kl_penalty_has_the_exact_gradient_of_the_kl_between_whole_outputs(data, tmp_path):
    (tmp_path / "flat.py").write_text("def flat(outputs, _): return [1] * len(outputs)")
    flags = f"{toy.TRANSFORMER} --samples 4000 --kl-weight 0.5 --rewards {tmp_path}/flat.py:flat"
    model, criterion, batch = build(data, flags)
    start = [enumerate_outputs(model, criterion, batch, row)[1].detach() for row in range(2)]
    criterion.update.begin_run(ModelAdapter(model), batch)
    assert abs(criterion(model, batch)[2]["start_kl"]) < 1e-3  # summed over 8,000 samples

    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    now = [enumerate_outputs(model, criterion, batch, row)[1] for row in range(2)]
    divergence = sum((p * (p / q).log()).sum() for p, q in zip(now, start, strict=True)) / 2
    exact = gradient(0.5 * divergence, model)
    loss, size, logged = criterion(model, batch)
    assert logged["start_kl"] / logged["samples"] == pytest.approx(divergence.item(), rel=0.02)
    assert (gradient(loss / size, model) - exact).norm() < 0.03 * exact.norm()


def test_q_is_the_exact_value_of_each_prefix(data, monkeypatch):
    model, criterion, batch = toy.build(
        data, f"{FLAGS} {toy.TRANSFORMER} --advantage rollout --rollouts 20000"
    )
    samples = Outputs(torch.arange(2), torch.tensor([[4, 5, 5, EOS], [5, EOS, PAD, PAD]]))
    monkeypatch.setattr(Policy, "sample", lambda *_, **__: samples)
    criterion(model, batch)
    _, credit = criterion.update.latest
    values = torch.column_stack([credit.baselines, credit.advantages[:, 0]]).cumsum(1)

    for row, sample in enumerate(samples.tokens.tolist()):
        outputs, probabilities, rewards = enumerate_outputs(model, criterion, batch, row)
        for length in range(len(sample) + 1):
            prefix = tuple(token for token in sample[:length] if token != PAD)
            fits = torch.tensor([(*output, EOS)[: len(prefix)] == prefix for output in outputs])
            exact = (probabilities * rewards)[fits].sum() / probabilities[fits].sum()
            assert values[row, length].item() == pytest.approx(exact.item(), abs=0.012)
