"""`--arch hf_causal` against transformers itself."""

import re

import pytest
import torch
from fairseq.dataclass.configs import GenerationConfig as GenerationFlags
from transformers import AutoModelForCausalLM, AutoTokenizer

import dorb_fairseq
from dorb_fairseq.cli import main
from dorb_fairseq.decoding.adapter import without_dropout
from dorb_fairseq.errors import DorbError
from dorb_fairseq.training import parts
from tests import tiny_causal, toy
from tests.memory import FOUR_SAMPLES, make_update, peak_bytes
from tests.stepping import assert_reuse_changes_nothing, gradients

LIMIT = 10
REAL = [pytest.param(name, marks=pytest.mark.slow) for name in tiny_causal.REAL]


def built(pretrained, kind, more=""):
    if kind in tiny_causal.REAL:
        try:
            AutoTokenizer.from_pretrained(kind)
        except OSError:
            pytest.skip(f"needs {kind} from the Hugging Face hub")
    system = pretrained(kind)
    flags = f"{system.flags} --criterion scst --max-output-length {LIMIT} {more}"
    return system, *toy.build(system.data, flags)


def of_transformers(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(folder)


def prompt(tokenizer, text):
    if not tokenizer.chat_template:
        return tokenizer(text).input_ids
    chat = [{"role": "user", "content": text}]
    options = {"add_generation_prompt": True, "enable_thinking": False}
    return tokenizer.apply_chat_template(chat, **options)["input_ids"]


def greedy(own, tokenizer, text, stops):
    """Of one prompt alone, so that no padding plays a part. Without its stop token."""
    ids = torch.tensor([prompt(tokenizer, text)])
    spare = list(range(len(tokenizer), own.config.vocab_size)) or None
    options = {"eos_token_id": stops, "pad_token_id": stops[0], "suppress_tokens": spare}
    found = own.generate(ids, min_new_tokens=1, max_new_tokens=LIMIT, **options)
    return [token for token in found[0, ids.size(1) :].tolist() if token not in stops]


@pytest.mark.parametrize("kind", [*tiny_causal.KINDS, *REAL])
@torch.no_grad()
def test_logits_and_greedy_outputs_equal_those_of_transformers(pretrained, kind):
    system, model, criterion, batch = built(pretrained, kind)
    own, tokenizer = of_transformers(system.folder)
    task, pad = criterion.task, criterion.task.tgt_dict.pad()
    texts, eos = [f"hen {example.source}" for example in batch["examples"]], task.tgt_dict.eos()
    stops = [eos, *torch.tensor(own.generation_config.eos_token_id).flatten().tolist()]
    assert (batch["net_input"]["src_tokens"] == pad).any()
    assert bool(model.decoder.layout) == (kind in (*tiny_causal.TUNED, *tiny_causal.REAL))

    scores = model.eval()(**batch["net_input"])[0]
    others = [token for token in range(len(tokenizer)) if token not in stops]
    for text, target, ours in zip(texts, batch["target"], scores, strict=True):
        ids, count = prompt(tokenizer, text), int((target != pad).sum())
        expected = own(torch.tensor([ids + target[: count - 1].tolist()])).logits[0, -count:]
        torch.testing.assert_close(ours[:count, others], expected[:, others], rtol=1e-4, atol=2e-4)
        torch.testing.assert_close(
            ours[:count, eos], expected[:, stops].amax(1), rtol=1e-4, atol=2e-4
        )

    expected = [[*greedy(own, tokenizer, text, stops), eos] for text in texts]
    assert len(set(map(tuple, expected))) > 1
    assert kind != "qwen2" or min(map(len, expected)) <= LIMIT
    found = criterion.sampler.policy(model, batch).greedy().tokens
    assert [row[row != pad].tolist() for row in found] == expected
    search = task.build_generator([model], GenerationFlags(beam=1, max_len_b=LIMIT))
    beams = task.inference_step(search, [model], batch)
    assert [best["tokens"].tolist() for best, *_ in beams] == expected


@pytest.mark.parametrize("kind", ["gpt2", "llama", "opt", *REAL])
def test_gradients_equal_those_of_transformers_with_no_loss_on_the_prompt(pretrained, kind):
    system, model, criterion, batch = built(pretrained, kind, "--max-output-length 3")
    own, tokenizer = of_transformers(system.folder)
    generator = torch.Generator().manual_seed(0)
    with without_dropout(model):
        policy = criterion.sampler.policy(model, batch, generator, for_gradients=True)
        samples = policy.sample(2)
        chosen = policy.is_chosen(samples)
        ours = gradients(model.network, -policy.rescore(samples).of(samples.tokens[chosen]).mean())

    rows = [
        (prompt(tokenizer, f"hen {batch['examples'][row].source}"), tokens[is_own].tolist())
        for row, tokens, is_own in zip(*samples, chosen, strict=True)
    ]
    width = max(len(asked + output) for asked, output in rows)
    ids = torch.tensor([(asked + output + [0] * width)[:width] for asked, output in rows])
    logits = own(ids, attention_mask=torch.ones_like(ids)).logits
    losses = []
    for (asked, output), row in zip(rows, logits, strict=True):
        steps = row[len(asked) - 1 :][: len(output)].clone()
        steps[0, tokenizer.eos_token_id] = -torch.inf  # an output is never empty
        losses.append(-steps.log_softmax(-1)[range(len(output)), output])
    expected = gradients(own, torch.cat(losses).mean())
    torch.testing.assert_close(ours, expected, rtol=1e-2, atol=5e-4)


@pytest.mark.parametrize("kind", ["gpt2", "qwen3", "mistral"])
def test_shared_prefixes_change_no_score_or_gradient(pretrained, kind):
    _, model, criterion, batch = built(pretrained, kind)
    assert_reuse_changes_nothing(model, criterion, batch)


@pytest.mark.parametrize("may_split", [False, True])
def test_an_update_reads_each_distinct_opening_of_its_prompts_once(
    pretrained, monkeypatch, may_split
):
    monkeypatch.setattr(parts, "_SMALL_PASS_BYTES", 0)
    _, model, criterion, batch = built(pretrained, "qwen3", FOUR_SAMPLES)
    prompts = [criterion.task.vocabulary.source_ids(x.source)[:-1] for x in batch["examples"]]
    openings = {tuple(ids[:end]) for ids in prompts for end in range(1, len(ids) + 1)}
    rows = []
    layer = model.network.model.layers[0].input_layernorm
    layer.register_forward_hook(lambda _, x, y: rows.append(len(y)))
    logged, passes = make_update(model, criterion, batch, may_split)
    assert (passes > 1) == may_split
    assert rows[0] == len(openings) < sum(map(len, prompts))
    assert sum(rows[1:]) <= 2 * logged["sample_len"]  # to draw them, and for the gradient


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("llama", ""),
        ("llama", "--lora-rank 2 --lora-modules down_proj"),  # the first keys need no gradient
        ("gpt2", "--advantage minimum_risk --samples 4 --kl-weight 1 --mle-weight 0.3"),
        ("opt", ""),
    ],
)
def test_a_split_pass_has_the_same_gradient(pretrained, monkeypatch, kind, more):
    monkeypatch.setattr(parts, "_SMALL_PASS_BYTES", 0)
    four, peaks, found = built(pretrained, kind, f"{FOUR_SAMPLES} {more}")[1:], [], []
    for may_split in (True, False):
        peaks.append(peak_bytes(four, may_split))
        found.append([weight.grad for weight in four[0].parameters() if weight.requires_grad])
    assert peaks[0] < peaks[1]
    assert any(gradient.any() for gradient in found[0])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_hotter_samples_in_a_split_pass_have_the_gradient_of_prompts_read_anew(
    pretrained, monkeypatch
):
    monkeypatch.setattr(parts, "_SMALL_PASS_BYTES", 0)
    _, model, criterion, batch = built(pretrained, "llama", f"{FOUR_SAMPLES} --keep bleu")
    is_stuck = torch.ones(len(batch["id"]), 1, dtype=torch.bool)
    monkeypatch.setattr(criterion.update.exploration, "_find", lambda *_: is_stuck)

    def gradient():
        criterion.update.begin_update()
        make_update(model, criterion, batch)
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    found = gradient()
    monkeypatch.setattr("dorb_fairseq.decoding.policy.ReadPrompts", lambda memories: None)
    torch.testing.assert_close(found, gradient(), rtol=1e-4, atol=1e-3)
    is_stuck[:] = False
    assert not found.allclose(gradient(), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("is_cast", [True, False], ids=["--bf16", "--amp"])
def test_half_precision_stays_near_float32_and_keeps_the_rotations(pretrained, is_cast):
    _, model, criterion, batch = built(pretrained, "qwen3")
    policy = criterion.sampler.policy(model.eval(), batch)
    samples = policy.sample(2)
    tokens = samples.tokens[policy.is_chosen(samples)]
    expected, rotary = policy.rescore(samples).of(tokens), model.network.model.rotary_emb
    frequencies = rotary.inv_freq.clone()
    with torch.autocast("cpu", enabled=not is_cast):
        model = model.to(dtype=torch.bfloat16) if is_cast else model
        policy = criterion.sampler.policy(model, batch, for_gradients=True)
        assert len(policy.sample(2).tokens) == len(samples.tokens)
        found = policy.rescore(samples).of(tokens)
    assert 0 < (found - expected).abs().mean() < 0.05
    assert rotary.inv_freq.equal(frequencies)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "more"), [("gpt2", "--lora-rank 2"), ("qwen3", "")])
def test_the_exported_card_writes_what_our_commands_do(pretrained, tmp_path, capsys, kind, more):
    system, out = pretrained(kind), tmp_path / "out"
    flags = f"{system.flags} --criterion dorb --rewards chrf --keep bleu --max-update 2 --lr 1e-2"
    checkpoint = toy.train(system.data, tmp_path / "run", f"{flags} --max-len-b 5 {more}")
    assert main(f"export {checkpoint} --out {out} --max-len-b {LIMIT}".split()) == 0
    texts = [source for source, _ in toy.copy_pairs(6, seed=6)]
    ours = dorb_fairseq.generate(texts, model=checkpoint, beam=1, max_len_b=LIMIT)
    assert dorb_fairseq.generate(texts, model=out) == ours
    assert dorb_fairseq.generate(texts, model=system.folder, prefix="hen", max_len_b=LIMIT) != ours
    code = re.search("```python(.*)```", (out / "README.md").read_text(), re.DOTALL)[1]
    for text, expected in zip(texts, ours, strict=True):
        printed = []
        exec(code, {"folder": out, "text": text, "print": printed.append})
        assert printed[0].strip() == expected.strip()


@pytest.mark.slow
def test_the_log_of_fairseq_generate_can_be_scored(pretrained, tmp_path):
    system = pretrained("qwen2")
    checkpoint = toy.train(system.data, tmp_path, f"{system.flags} --max-update 1")
    flags = f"--user-dir dorb_fairseq --task text_to_text --max-len-b 4 --results-path {tmp_path}"
    toy.generate(system.data, checkpoint, flags)
    log = tmp_path / "generate-valid.txt"
    assert dorb_fairseq.score(hyp=log, data=system.data, split="valid", metrics="chrf")


def test_a_model_of_the_other_kind_and_too_long_a_prompt_are_refused(pretrained, tmp_path):
    gpt2, t5 = pretrained("gpt2"), pretrained("t5")
    with pytest.raises(DorbError, match=r"not a decoder-only text model.*takes --arch hf_seq2seq"):
        toy.build(t5.data, f"{t5.flags} --arch hf_causal")
    with pytest.raises(DorbError, match="cannot read this data's vocabulary"):
        toy.build(t5.data, gpt2.flags)
    table = gpt2.data.with_name("train.jsonl")
    with pytest.raises(DorbError, match="together: prepare with --max-length 128"):
        dorb_fairseq.prepare(train=table, hf_tokenizer=gpt2.folder, max_length=129, out=tmp_path)


@pytest.mark.slow
def test_the_longest_prompt_and_output_fit_the_positions(pretrained, tmp_path):
    system, text, printed = pretrained("gpt2"), "z" * 300, []
    checkpoint = toy.train(system.data, tmp_path / "run", f"{system.flags} --max-update 1")
    assert main(f"export {checkpoint} --out {tmp_path}/out --min-len 128".split()) == 0
    code = re.search("```python(.*)```", (tmp_path / "out/README.md").read_text(), re.DOTALL)[1]
    exec(code, {"folder": tmp_path / "out", "text": text[:123], "print": printed.append})
    ours = dorb_fairseq.generate([text], model=checkpoint, beam=1, min_len=128)
    assert ours[0].strip() == printed[0].strip() != ""
