"""What a GPU run relies on. All but the last tests show it on a CPU."""

import logging
import math
import threading

import pytest
import torch
from fairseq.utils import apply_to_sample
from torch.utils._python_dispatch import TorchDispatchMode

from dorb_fairseq.cli import main
from dorb_fairseq.criterions import settings
from dorb_fairseq.decoding import kernels
from dorb_fairseq.decoding.policy import Policy
from dorb_fairseq.decoding.transformer import stepper
from dorb_fairseq.errors import DorbError
from tests import toy
from tests.stepping import gradients

APDC = f"{toy.TRANSFORMER} --criterion apdc --rewards chrf --dropout 0"
WAITS = ("item", "local_scalar_dense", "nonzero", "unique", "masked_select", "is_nonzero", "equal")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Calling it selects every path that a GPU takes."""

    def switch():
        monkeypatch.setattr(Policy, "is_accelerated", True)
        for module in (kernels, stepper):
            monkeypatch.setattr(module, "can_compile", lambda values: False)

    return switch


def update(model, criterion, batch):
    torch.manual_seed(1)
    loss, _, logged = criterion(model, batch)
    return loss.item(), logged["sample_reward"].item(), gradients(model, loss)


@pytest.mark.parametrize("flags", [APDC, f"{toy.LSTM} --criterion scst --rewards chrf --dropout 0"])
def test_the_gpu_paths_make_the_same_update(copy_data, as_on_a_gpu, flags):
    built = toy.build(copy_data, f"{flags} --rollout-max-tokens 2000")
    expected = update(*built)
    as_on_a_gpu()
    torch.testing.assert_close(update(*built), expected, rtol=1e-3, atol=1e-4)


class Waits(TorchDispatchMode):
    """Counts the operations for which the host needs a value from the device."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.__name__
        indices = args[1] if name.startswith(("index.", "index_put")) else ()
        by_mask = any(index is not None and index.dtype == torch.bool for index in indices)
        self.count += by_mask or name.lstrip("_").startswith(WAITS)
        return operation(*args, **(kwargs or {}))


def test_the_host_waits_only_between_stretches_of_tokens(copy_data, as_on_a_gpu, monkeypatch):
    flags = f"{APDC} --sample-max-len-a 0 --sample-max-len-b 23"
    model, criterion, batch = toy.build(copy_data, flags)
    as_on_a_gpu()
    policy = criterion.sampler.policy(model.eval(), batch)
    extend, seen = policy._stepper.extend, []
    policy._stepper.extend = lambda *step: seen.append(waits.count) or extend(*step)
    to_list = torch.Tensor.tolist  # which reads a CPU's memory without any operation
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: (x.nonzero(), to_list(x))[1])
    with Waits() as waits:
        policy.sample(8)
    assert len(seen) == 24
    # One wait of a stretch falls within its first step.
    assert [step for step in range(1, 24) if seen[step] > seen[step - 1]] == [1, 8, 9, 16, 17]


def test_rewards_are_scored_while_decoding_goes_on(copy_data, as_on_a_gpu, monkeypatch):
    model, criterion, batch = toy.build(copy_data, APDC)
    as_on_a_gpu()
    decoding, reward = threading.Event(), criterion.rewards.by_name["chrf"]
    complete, measure = Policy.complete, reward._measure
    monkeypatch.setattr(Policy, "complete", lambda *args: decoding.set() or complete(*args))

    def wait_for_rollouts(*args):
        assert decoding.wait(60), "the samples' rewards held up the rollouts"
        return measure(*args)

    monkeypatch.setattr(reward, "_measure", wait_for_rollouts)
    assert criterion(model, batch)[0].isfinite()

    def fail(*args):
        raise DorbError("the reward broke")

    monkeypatch.setattr(reward, "_measure", fail)
    with pytest.raises(DorbError, match="the reward broke"):
        criterion(model, batch)


def test_out_of_memory_halves_the_chunk_and_changes_nothing_else(copy_data, monkeypatch, caplog):
    built = toy.build(copy_data, APDC)
    expected = update(*built)
    reserve, room = stepper.TransformerStepper._reserve, [900]

    def reserve_little(self, rows):
        if rows > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        reserve(self, rows)

    monkeypatch.setattr(stepper.TransformerStepper, "_reserve", reserve_little)
    with caplog.at_level(logging.WARNING):
        torch.testing.assert_close(update(*built), expected, rtol=1e-3, atol=1e-4)
        warnings = caplog.text.count("going on with --rollout-max-tokens")
        update(*built)
    assert caplog.text.count("going on with") == warnings > 1  # the next update remembers
    assert 400 < built[1].sampler.budget.tokens <= 900

    policy = built[1].sampler.policy(built[0].eval(), built[2])
    samples, room[0] = policy.sample(1), 1
    with pytest.raises(torch.OutOfMemoryError):  # not even one rollout fits
        list(policy.complete(samples, samples.inputs, 0 * samples.inputs))


def test_the_cache_grows_with_the_outputs_and_not_with_their_limit(copy_data, monkeypatch):
    model, criterion, batch = toy.build(copy_data, f"{APDC} --sample-max-len-b 1000")

    def sample():
        policy = criterion.sampler.policy(model.eval(), batch, torch.Generator().manual_seed(1))
        return policy.sample(2).tokens

    with torch.no_grad():
        model.decoder.output_projection.weight *= 0.2  # so that all tokens occur, and outputs end
    expected, reserve, sizes = sample(), stepper.TransformerStepper._reserve, []
    monkeypatch.setattr(stepper, "_FIRST_ROWS", 8)
    monkeypatch.setattr(
        stepper.TransformerStepper,
        "_reserve",
        lambda *args: sizes.append(args[1]) or reserve(*args),
    )
    assert sample().equal(expected)
    assert 8 < max(sizes) <= 2 * (expected != criterion.padding_idx).sum() < 1000


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "autocast"])
@pytest.mark.parametrize("flags", [toy.TRANSFORMER, toy.LSTM], ids=["Transformer", "LSTM"])
def test_log_probabilities_stay_float32_and_near_the_exact_ones(copy_data, flags, precision):
    flags = f"{flags} --criterion apdc --rewards chrf --kl-weight 0.1 --rollout-stride 4"
    flags += " --prior-context sample"  # where barred tokens have no finite score
    model, criterion, batch = toy.build(copy_data, flags)
    policy = criterion.sampler.policy(model.eval(), batch)
    samples = policy.sample(1)
    exact = policy.rescore(samples).whole()
    if precision != "autocast":
        model.to(getattr(torch, precision))
    with torch.autocast("cpu", torch.float16, enabled=precision == "autocast"):
        found = criterion.sampler.policy(model, batch, for_gradients=True).rescore(samples).whole()
        loss = criterion(model.train(), batch)[0]
    assert loss.isfinite()
    assert found.dtype == loss.dtype == torch.float32
    assert not found.equal(exact)
    torch.testing.assert_close(found, exact, rtol=0, atol=0.15)
    assert all(gradient.isfinite().all() for gradient in gradients(model, loss).values())


def train_briefly(data, folder, flags):
    rounds = (
        "--criterion dorb --advantage rollout --prior adaptive --kl-weight 0.1 --bandit-round 2"
    )
    checkpoint = toy.train(data, folder, f"{flags} {rounds} --max-update 4")
    assert [line["update"] for line in toy.run_log(folder)] == [2, 4]
    assert all(weight.isfinite().all() for weight in toy.trained_weights(checkpoint).values())


@pytest.mark.slow
@pytest.mark.usefixtures("on_any_cpu_bfloat16")
@pytest.mark.parametrize("flag", ["--bf16", f"--fp16 --fp16-init-scale {2**17}"])
def test_fairseq_train_runs_in_half_precision(copy_data, fine_tune, tmp_path, flag):
    """That loss scale is past float16's range, so the first batches overflow."""
    train_briefly(copy_data, tmp_path, f"{fine_tune} --rollout-stride 3 {flag}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "has_units", "optimizer"),
    [
        ("--bf16", False, "FairseqAdam"),
        ("--bf16", True, "FP16Optimizer"),
        ("--memory-efficient-bf16", False, "MemoryEfficientFP16Optimizer"),
    ],
)
def test_a_cpu_without_units_trains_in_float32_and_a_run_keeps_its_precision_on_another(
    copy_data, fine_tune, tmp_path, monkeypatch, flag, has_units, optimizer
):
    for updates, here in enumerate([has_units, not has_units], 1):
        monkeypatch.setattr(settings, "has_bfloat16_units", lambda here=here: here)
        flags = f"{fine_tune} --criterion scst {flag} --max-update {updates} --disable-validation"
        last = torch.load(toy.train(copy_data, tmp_path, flags))["optimizer_history"][-1]
        assert (last["num_updates"], last["optimizer_name"]) == (updates, optimizer)


@pytest.mark.slow
@pytest.mark.usefixtures("on_any_cpu_bfloat16")
def test_a_run_goes_from_one_half_precision_to_the_other(copy_data, fine_tune, tmp_path):
    for updates, flag in enumerate(["--fp16", "--bf16", "--fp16"], 1):
        flags = f"{fine_tune} --criterion scst {flag} --max-update {updates} --disable-validation"
        state = torch.load(toy.train(copy_data, tmp_path, flags))
        assert state["optimizer_history"][-1]["num_updates"] == updates
        assert ("loss_scale" in state["last_optimizer_state"]) == (flag == "--fp16")


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("flag", ["", "--bf16", "--fp16", "--amp"])
def test_fairseq_train_runs_on_a_gpu(copy_data, fine_tune, tmp_path, monkeypatch, flag):
    flags = toy.training_flags
    monkeypatch.setattr(toy, "training_flags", lambda *a: [f for f in flags(*a) if f != "--cpu"])
    torch.cuda.reset_peak_memory_stats()
    train_briefly(copy_data, tmp_path, f"{fine_tune} {flag}")
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()


@pytest.mark.parametrize("kind", ["t5", "bart"])
@pytest.mark.parametrize("device", ["cpu", "cuda"], ids=["as a gpu would", "on a gpu"])
def test_a_pretrained_model_decodes_alike(tmp_path, as_on_a_gpu, kind, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    pytest.importorskip("transformers", reason="needs the hf extra")
    from tests import tiny_seq2seq

    folder, table = tiny_seq2seq.save(kind, tmp_path / kind), tmp_path / "pairs.csv"
    table.write_text("\n".join(["source,target", *map(",".join, toy.copy_pairs(5, seed=1))]))
    splits = f"--train {table} --valid {table} --out {tmp_path}/data"
    assert main(f"prepare table {splits} --hf-tokenizer {folder}".split()) == 0
    flags = f"--task text_to_text --arch hf_seq2seq --hf-model {folder} --max-output-length 10"
    flags += " --criterion apdc --rewards chrf --prior none"
    model, criterion, batch = toy.build(tmp_path / "data", flags)
    expected = update(model, criterion, batch)[:2]
    as_on_a_gpu()
    batch = apply_to_sample(lambda tensor: tensor.to(device), batch)
    assert update(model.to(device), criterion, batch)[:2] == pytest.approx(expected, abs=1e-3)
    assert math.isfinite(update(model.bfloat16(), criterion, batch)[0])
