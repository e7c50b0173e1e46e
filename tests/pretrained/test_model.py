"""The wrapped model against transformers itself."""

from itertools import product

import pytest
import torch
from fairseq.dataclass.configs import GenerationConfig as GenerationFlags
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

from dorb_fairseq.decoding.adapter import without_dropout
from dorb_fairseq.training import parts
from tests import tiny_causal, toy
from tests.memory import FOUR_SAMPLES, ONE_SAMPLE, peak_bytes
from tests.stepping import drawn_log_probs, gradients

KINDS = ["t5", "flan", "bart", "marian", "pegasus"]
LIMIT = 12


def real_t5(pretrained):
    try:
        AutoTokenizer.from_pretrained("google-t5/t5-small")
    except OSError:
        pytest.skip("needs google-t5/t5-small from the Hugging Face hub")
    return pretrained("google-t5/t5-small")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "real t5-small"])
@torch.no_grad()
def test_logits_and_greedy_outputs_equal_those_of_transformers(pretrained, kind):
    system = pretrained(kind) if kind in KINDS else real_t5(pretrained)
    flags = f"{system.flags} --criterion scst --max-output-length {LIMIT}"
    model, criterion, batch = toy.build(system.data, flags)
    own = AutoModelForSeq2SeqLM.from_pretrained(system.folder)
    tokenizer = AutoTokenizer.from_pretrained(system.folder)
    examples, pad = batch["examples"], tokenizer.pad_token_id
    inputs = tokenizer(
        [f"hen {example.source}" for example in examples],
        text_target=[example.references[0] for example in examples],
        padding=True,
        return_tensors="pt",
    )
    assert (inputs.input_ids == pad).any()
    assert batch["target"].equal(inputs.labels)

    real, shared = inputs.labels != pad, min(len(tokenizer), own.config.vocab_size)
    ours = model.eval()(**batch["net_input"])[0][real][:, :shared]
    torch.testing.assert_close(ours, own(**inputs).logits[real][:, :shared], rtol=0, atol=2e-4)

    own.generation_config = GenerationConfig(
        decoder_start_token_id=own.config.decoder_start_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=pad,
        forced_bos_token_id=0 if kind == "bart" else None,
        forced_eos_token_id=tokenizer.eos_token_id,
        suppress_tokens=[pad, *range(shared, own.config.vocab_size)],
        min_new_tokens=1,
        max_new_tokens=LIMIT + 1,
    )
    expected = own.generate(inputs.input_ids, attention_mask=inputs.attention_mask)[:, 1:]
    assert len(expected.unique(dim=0)) > 1
    assert criterion.sampler.policy(model, batch).greedy().tokens.equal(expected)

    task = criterion.task
    search = task.build_generator([model], GenerationFlags(beam=1, max_len_b=LIMIT))
    for found, row in zip(task.inference_step(search, [model], batch), expected, strict=True):
        assert found[0]["tokens"].equal(row[row != pad])


@pytest.mark.parametrize("kind", ["t5", "bart", "pegasus", "qwen2", "gemma2"])
@torch.no_grad()
def test_beam_search_scores_its_outputs_as_a_whole_pass_does(pretrained, kind):
    system = pretrained(kind)
    model, criterion, batch = toy.build(system.data, system.flags)
    task, opening = criterion.task, len(criterion.task.opening_tokens)
    search = task.build_generator([model], GenerationFlags(beam=3, max_len_b=LIMIT))
    for row, beams in enumerate(task.inference_step(search, [model], batch)):
        source = batch["net_input"]["src_tokens"][row, None]
        for tokens, scores in ((beam["tokens"], beam["positional_scores"]) for beam in beams):
            log_probs = model(source, None, tokens.roll(1)[None])[0][0].log_softmax(-1)
            expected = log_probs.gather(1, tokens[:, None])[opening:, 0]
            torch.testing.assert_close(scores[opening:], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        *((kind, "") for kind in (*KINDS, *tiny_causal.KINDS)),
        *product(["t5", "gpt2", "qwen2"], ["--sampler generic", "--lora-rank 2"]),
    ],
)
def test_outputs_are_drawn_from_the_models_own_distribution(pretrained, kind, more):
    system = pretrained(kind)
    flags = f"{system.flags} --criterion scst --max-output-length 20 {more}"
    model, criterion, batch = toy.build(system.data, flags)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.2)
    with without_dropout(model):
        policy = criterion.sampler.policy(model, batch)
        samples = policy.sample(2)
        own = policy.rescore(samples).whole()
        packed = criterion.sampler.policy(model, batch, for_gradients=True).rescore(samples).whole()
        with torch.no_grad():
            drawn = drawn_log_probs(policy, samples)[policy.is_chosen(samples)]

    torch.testing.assert_close(drawn, own, rtol=1e-6, atol=1e-4)
    torch.testing.assert_close(packed, own, rtol=1e-6, atol=1e-4)
    expected = gradients(model, own[:, 5].mean())
    torch.testing.assert_close(
        gradients(model, packed[:, 5].mean()), expected, rtol=1e-3, atol=1e-4
    )


def test_rollouts_encode_once_and_keep_their_cache_within_the_budget(pretrained):
    system = pretrained("t5")
    flags = f"{system.flags} --criterion apdc --max-output-length 20 --rollout-max-tokens 300"
    model, criterion, batch = toy.build(system.data, flags)
    passes = []
    model.network.encoder.register_forward_hook(lambda *_: passes.append(1))
    policy = criterion.sampler.policy(model.eval(), batch)
    samples = policy.sample(1)
    rows, kept = policy.is_real(samples).nonzero().T
    held = [
        len(memory)
        for _ in policy.complete(samples, rows, kept)
        for memory in policy._stepper.memories
    ]
    assert len(held) > 4
    assert 0 < max(held) <= 300
    assert not any(map(len, policy._stepper.memories))
    assert len(passes) == 1


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_dropout_flag_replaces_the_models_own(pretrained, kind):
    system = pretrained(kind)
    for more, is_steady in (("", False), ("--dropout 0", True)):
        model, _, batch = toy.build(system.data, f"{system.flags} {more}")
        assert model(**batch["net_input"])[0].equal(model(**batch["net_input"])[0]) == is_steady


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "--sampler generic", "--lora-rank 2"])
def test_a_split_pass_has_the_same_gradient_and_the_memory_of_one_sample(
    pretrained, monkeypatch, more
):
    monkeypatch.setattr(parts, "_SMALL_PASS_BYTES", 0)
    system = pretrained("t5")
    flags = f"{system.flags} --max-output-length 8 {more}"
    one = peak_bytes(toy.build(system.data, f"{flags} {ONE_SAMPLE}"))
    four, peaks, found = toy.build(system.data, f"{flags} {FOUR_SAMPLES}"), [], []
    for may_split in (True, False):
        peaks.append(peak_bytes(four, may_split))
        found.append([weight.grad for weight in four[0].parameters() if weight.requires_grad])
    assert peaks[0] < one < peaks[1]
    assert any(gradient.any() for gradient in found[0])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
