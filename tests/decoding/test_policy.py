import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.optim.adam import Adam

from dorb_fairseq.decoding.adapter import without_dropout
from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.decoding.generic import GenericStepper
from dorb_fairseq.decoding.transformer.stepper import TransformerStepper
from dorb_fairseq.decoding.transformer.stock import is_plain_transformer
from tests import toy
from tests.stepping import drawn_log_probs, gradients

T = toy.TRANSFORMER
TUNED = {
    "post-norm": T,
    "pre-norm": f"{T} --decoder-normalize-before --activation-fn gelu --share-all-embeddings",
    "learned positions": f"{T} --decoder-learned-pos --layernorm-embedding --no-scale-embedding",
    "no positions": f"{T} --no-token-positional-embeddings",
    "other widths": f"{T} --encoder-embed-dim 12 --decoder-output-dim 20",
    "noise in training": f"{T} --decoder-layerdrop 0.5 --quant-noise-pq 0.2",
    "checkpointed": f"{T} --checkpoint-activations",
    "BART": toy.BART,
    "mBART": f"{toy.MBART} {toy.MBART_TASK} --prepend-bos",
}
GENERIC = {
    "LSTM": toy.LSTM,
    "convolutional": "--arch fconv --encoder-layers [(8,3)] --decoder-layers [(8,3)]*2 "
    "--encoder-embed-dim 8 --decoder-embed-dim 8 --decoder-out-embed-dim 8",
    "convolutional with self-attention": "--arch fconv_self_att --encoder-layers [(8,3)] "
    "--decoder-layers [(8,3)] --encoder-embed-dim 8 --decoder-embed-dim 8 "
    "--decoder-out-embed-dim 8",
    "light convolutions": "--arch lightconv --encoder-layers 1 --decoder-layers 1 "
    "--encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-kernel-size-list [3] "
    "--decoder-kernel-size-list [3] --weight-softmax True",
    "adaptive softmax": f"{T} --adaptive-softmax-cutoff 6,10",
    "cross-self-attention": f"{T} --cross-self-attention --no-cross-attention",
}


@pytest.mark.parametrize(
    ("flags", "is_tuned"),
    [pytest.param(flags, True, id=name) for name, flags in TUNED.items()]
    + [pytest.param(flags, False, id=name) for name, flags in GENERIC.items()]
    + [pytest.param(f"{T} --sampler generic", True, id="Transformer on the generic path")],
)
def test_outputs_are_drawn_from_the_models_own_distribution(copy_data, flags, is_tuned):
    model, criterion, batch = toy.build(copy_data, f"{flags} --criterion scst")
    assert is_plain_transformer(model) == is_tuned
    with torch.no_grad():
        for parameter in model.parameters():  # away from the symmetries of initialisation
            parameter += 0.1 * torch.randn_like(parameter)

    with without_dropout(model.eval() if "checkpoint" in flags else model):
        policy = criterion.sampler.policy(model, batch)
        samples = policy.sample(2)
        own = policy.rescore(samples).whole()
        with torch.no_grad():
            drawn = drawn_log_probs(policy, samples)

        packed = criterion.sampler.policy(model, batch, for_gradients=True).rescore(samples).whole()

    torch.testing.assert_close(drawn[policy.is_chosen(samples)], own, rtol=0, atol=2e-5)
    torch.testing.assert_close(packed, own, rtol=0, atol=2e-5)
    expected = gradients(model, own[:, -1].mean())
    torch.testing.assert_close(gradients(model, packed[:, -1].mean()), expected, rtol=0, atol=2e-5)
    assert any(x.any() for name, x in expected.items() if name.startswith("encoder"))


def test_a_decoders_own_stepper_asks_nothing_more_of_its_model(copy_data):
    model, criterion, batch = toy.build(copy_data, f"{toy.LSTM} --criterion scst")
    generic = criterion.sampler.policy(model.eval(), batch)
    samples = generic.sample(1)
    expected = generic.rescore(samples).whole()
    model.decoder.stepper = lambda encoded: GenericStepper(model, encoded)
    assert criterion.sampler.policy(model, batch).rescore(samples).whole().equal(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_flags", "task_flags"),
    [(T, ""), (f"{toy.LSTM} --lr 5e-2", ""), (toy.BART, ""), (toy.MBART, toy.MBART_TASK)],
    ids=["Transformer", "LSTM", "BART", "mBART"],
)
def test_greedy_outputs_equal_those_of_fairseq_generate(
    copy_data, tmp_path, model_flags, task_flags
):
    flags = (
        f"--lr 1e-2 {model_flags} {task_flags} --dropout 0 --disable-validation --save-interval 99"
    )
    checkpoint = toy.train(copy_data, tmp_path, f"{flags} --max-update 66")
    expected = toy.generate(copy_data, checkpoint, f"{task_flags} --beam 1 --max-len-b 5")
    assert len(set(expected.values())) > 2

    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)])
    batch = toy.validation_batch(task)
    for sampler in ("auto", "generic"):
        ours = f"--criterion scst --sampler {sampler} --sample-max-len-a 0 --sample-max-len-b 5"
        criterion = task.build_criterion(toy.parse(copy_data, f"{flags} {ours}"))
        outputs = criterion.sampler.policy(model.eval(), batch).greedy()
        texts = criterion.codec.texts(outputs.tokens, criterion.codec.examples(batch))
        assert dict(zip(batch["id"].tolist(), texts, strict=True)) == expected


def test_rollouts_keep_their_prefix_and_do_not_depend_on_the_budget(copy_data):
    model, criterion, batch = toy.build(copy_data, f"{T} --criterion apdc")
    generator = torch.Generator()
    policy = criterion.sampler.policy(model.eval(), batch, generator)
    samples = policy.sample(1)
    rows, kept = policy.is_real(samples).nonzero().T

    def rollouts(budget):
        generator.manual_seed(5)
        criterion.sampler.budget.tokens = budget
        chunks = list(policy.complete(samples, rows, kept))
        assert all(len(chunk.tokens) * policy.rules.forced.size(1) <= budget for chunk in chunks)
        return [row[row != 1].tolist() for chunk in chunks for row in chunk.tokens]

    whole = rollouts(10**6)
    assert rollouts(150) == whole
    for row, length, rollout in zip(rows, kept, whole, strict=True):
        assert rollout[:length] == samples.tokens[row, :length].tolist()


def test_samples_keep_to_the_budget_and_do_not_depend_on_it(copy_data, monkeypatch):
    model, criterion, batch = toy.build(copy_data, f"{T} --criterion dorb")
    reserve, asked = TransformerStepper._reserve, []
    monkeypatch.setattr(
        TransformerStepper, "_reserve", lambda self, rows: (asked.append(rows), reserve(self, rows))
    )

    def sample(budget):
        asked.clear()
        criterion.sampler.budget.tokens = budget
        policy = criterion.sampler.policy(model.eval(), batch, torch.Generator().manual_seed(5))
        return [x.tolist() for x in policy.sample(4, with_greedy=True)]

    whole = sample(10**6)
    assert max(asked) > 100
    assert sample(100) == whole
    assert max(asked) <= 100


def test_outputs_stop_at_the_decoders_last_position(copy_data):
    flags = f"{T} --decoder-learned-pos --max-target-positions 7 --criterion scst"
    model, criterion, batch = toy.build(copy_data, flags)
    policy = criterion.sampler.policy(model.eval(), batch)
    samples = policy.sample(4)
    assert samples.tokens.size(1) == 7
    assert policy.rescore(samples).whole()[:, -1].isfinite().all()
    assert policy.is_cut(samples).tolist() == (samples.tokens[:, -1] == 2).tolist()


def test_dropout_is_off_inside_and_back_afterwards(copy_data):
    model, _, batch = toy.build(copy_data, f"{toy.LSTM} --dropout 0.5")
    with without_dropout(model):
        assert model(**batch["net_input"])[0].equal(model(**batch["net_input"])[0])
        assert model.encoder.lstm.training  # or cuDNN would refuse the backward pass
    assert model.encoder.lstm.dropout == 0.5
    assert not model(**batch["net_input"])[0].equal(model(**batch["net_input"])[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("flags", [T, toy.LSTM], ids=["Transformer", "LSTM"])
def test_an_update_on_a_gpu_equals_one_on_the_cpu(copy_data, flags):
    from fairseq.utils import move_to_cuda

    losses = []
    for on_gpu in (False, True):
        model, criterion, batch = toy.build(copy_data, f"{flags} --dropout 0 --criterion apdc")
        loss = criterion(*((model.cuda(), move_to_cuda(batch)) if on_gpu else (model, batch)))[0]
        loss.backward()
        losses.append(loss.item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)


def fairseqs_step(model):
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    Adam(model.parameters(), lr=1e-5).step()


@pytest.mark.parametrize(
    "change",
    [
        fairseqs_step,
        lambda model: model.decoder.layers[1].fc2.bias.data.add_(0.1),
        lambda model: torch.nn.init.zeros_(model.encoder.layers[0].fc1.weight[3, 1]),
        lambda model: model.load_state_dict({k: 2 * x for k, x in model.state_dict().items()}),
        lambda model: model.bfloat16().float(),
    ],
    ids=["optimizer", "through data", "one value", "loading", "rounding"],
)
def test_a_policy_refuses_to_run_once_the_weights_have_changed(copy_data, change):
    model, criterion, batch = toy.build(copy_data, f"{T} --criterion scst")
    policy = criterion.sampler.policy(model.eval(), batch, for_gradients=True)
    samples = policy.sample(1)
    change(model)
    for use in (
        policy.greedy,
        lambda: policy.beam_search(Beam()),
        lambda: policy.rescore(samples).whole(),
    ):
        with pytest.raises(RuntimeError, match="weights have changed"):
            use()
    plain = criterion.sampler.policy(model, batch).rescore(samples).whole()
    torch.testing.assert_close(
        policy.renewed().rescore(samples).whole(), plain, rtol=1e-4, atol=1e-4
    )


def test_a_model_may_change_its_own_weights_as_it_runs(copy_data):
    model, criterion, batch = toy.build(copy_data, f"{toy.LSTM} --criterion apdc --rewards chrf")
    model.decoder.embed_tokens.max_norm = 0.1  # each lookup shortens the rows that it reads
    before = model.decoder.embed_tokens.weight.clone()
    assert criterion(model, batch)[0].isfinite()
    assert not model.decoder.embed_tokens.weight.equal(before)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_layer_gets_its_dropout_back():
    model, ones = torch.nn.Sequential(torch.jit.script(torch.nn.Dropout(1.0))), torch.ones(3)
    with without_dropout(model):
        assert model(ones).tolist() == [1, 1, 1]
    assert model(ones).tolist() == [0, 0, 0]


@pytest.mark.parametrize("flags", [T, f"{T} --sampler generic", toy.LSTM])
def test_cooled_samples_are_scored_once_for_each_prefix(copy_data, flags):
    flags += " --criterion scst --sample-max-len-a 0 --sample-max-len-b 5"
    model, criterion, batch = toy.build(copy_data, flags)
    policy = criterion.sampler.policy(model.eval(), batch, for_gradients=True, temperature=0.3)
    samples = policy.sample(8)
    rescored, chosen = policy.rescore(samples), policy.is_chosen(samples)

    steps = chosen.nonzero().tolist()
    prefixes = {(row // 8, *samples.tokens[row, :step].tolist()) for row, step in steps}
    assert len(rescored.log_probs) == len(prefixes) < 0.9 * len(steps)
    source = [batch["net_input"][name][samples.inputs] for name in ("src_tokens", "src_lengths")]
    previous = torch.column_stack([policy.rules.start[samples.inputs], samples.tokens[:, :-1]])
    scores = model(source[0], source[1], previous)[0] / 0.3
    scores[:, :, policy.rules.pad] = scores[:, 0, policy.rules.stop] = -torch.inf
    plain = scores[chosen].log_softmax(-1).gather(1, samples.tokens[chosen][:, None])[:, 0]
    found, signs = rescored.of(samples.tokens[chosen]), torch.randn(len(plain))
    torch.testing.assert_close(found, plain, rtol=0, atol=1e-4)
    expected = gradients(model, (signs * plain).mean())
    torch.testing.assert_close(
        gradients(model, (signs * found).mean()), expected, rtol=0, atol=1e-4
    )
