"""A decoder-only model's prompts and targets, against `apply_chat_template`."""

import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dorb_fairseq
from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import TURNS, Example
from dorb_fairseq.generation import outputs
from dorb_fairseq.prepared.prompts import vocabulary_for
from tests import tiny_causal, toy

CHAT = [
    {"role": "user", "content": "Name a bird."},
    {"role": "assistant", "content": "A hen."},
    {"role": "user", "content": "And\nassistant: another?"},
]
PIECES = ["a", " b", "é", "\n", "<", "|>", "<s>", "</s>", tiny_causal.END, tiny_causal.CLOSE]


@pytest.fixture(scope="module")
def vocabulary(pretrained):
    return functools.cache(lambda kind: vocabulary_for(str(pretrained(kind).folder)))


def templated(tokenizer, chat, is_prompt):
    options = {"add_generation_prompt": is_prompt, "enable_thinking": False}
    return tokenizer.apply_chat_template(chat, **options)["input_ids"]


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_a_prompt_and_its_target_are_the_tokens_of_the_whole_chat(vocabulary, kind):
    own = vocabulary(kind)
    prompt, target = own.source_ids(CHAT[0]["content"])[:-1], own.ids(CHAT[1]["content"])
    assert prompt == templated(own.tokenizer, CHAT[:1], True)
    assert prompt + target == templated(own.tokenizer, CHAT[:2], False)[: len(prompt + target)]


@pytest.mark.parametrize("kind", ["gpt2", "mistral"])
@pytest.mark.parametrize(("source", "whole"), [("Say:", "Say: a hen"), ("Say:\n", "Say:\na hen")])
def test_without_a_template_a_target_continues_its_source(vocabulary, kind, source, whole):
    own = vocabulary(kind)
    ids = own.source_ids(source)[:-1] + own.ids("a hen", source)
    assert ids == [*own.tokenizer(whole).input_ids, own.tokenizer.eos_token_id]


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral", "qwen2"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map(lambda parts: "x" + "".join(parts)))
def test_a_text_stays_text(vocabulary, kind, text):
    own = vocabulary(kind)
    specials = {x for x, token in own.tokenizer.added_tokens_decoder.items() if token.special}
    found, usual = ([x for x in own.source_ids(each) if x in specials] for each in (text, "x"))
    assert found == usual
    assert not specials & set(own.ids(text)[:-1])
    assert own.decode(" ".join(own.symbols[x] for x in own.ids(text))) == text


def of_chat(vocabulary, **turns):
    chat = [{"role": role, "content": text} for role, text in turns.items()]
    return vocabulary.input_ids("", Example("", [], {TURNS: chat}))


def test_long_messages_lose_their_middles_and_keep_their_roles(vocabulary):
    own, middle = vocabulary("qwen2"), "x" * 99
    whole = of_chat(own, system=f"ONE{middle}TWO THREE.", user=f"FOUR {middle} FIVE SIX.")
    expected = of_chat(own, system="ONETWO THREE.", user="FOUR  FIVE SIX.")
    assert own.cut_source(whole, len(expected)) == expected
    assert own.cut_source(whole, 30)[-12:] == whole[-12:]
    assert len(own.cut_source(whole, 30)) == 30


def test_a_text_cannot_write_a_marker_of_the_template(vocabulary):
    own = vocabulary("qwen2")
    assert own.tokenizer.convert_tokens_to_ids("<think>") not in own.source_ids("a<think>")


@pytest.mark.parametrize(
    ("kind", "column", "cell", "chat"),
    [
        ("qwen2", "messages", CHAT, CHAT),
        ("qwen2", "messages", [*CHAT, CHAT[1]], CHAT),
        ("qwen2", "source", "  Say: ", [{"role": "user", "content": "  Say: "}]),
    ],
)
def test_dorb_generate_prompts_as_training_does(
    pretrained, vocabulary, tmp_path, monkeypatch, kind, column, cell, chat
):
    (table := tmp_path / "inputs.jsonl").write_text(json.dumps({column: cell}))
    prompts = []
    monkeypatch.setattr(
        outputs, "decode", lambda *args: prompts.append(args[2][0]["source"].tolist()) or [""]
    )
    dorb_fairseq.generate(model=pretrained(kind).folder, input=table, source_column=column)
    assert prompts[0][:-1] == templated(vocabulary(kind).tokenizer, chat, True)


def test_a_chat_in_a_table_keeps_its_turns(pretrained, vocabulary, tmp_path):
    names = {"user": "human", "assistant": "gpt"}
    answered = [*CHAT, {"role": "assistant", "content": "An owl."}]
    row = {"conversations": [{"from": names[x["role"]], "value": x["content"]} for x in answered]}
    (table := tmp_path / "chats.jsonl").write_text(json.dumps(row))
    system, data = pretrained("qwen2"), tmp_path / "data"
    command = f"prepare table --train {table} --valid {table} --out {data}"
    assert main([*command.split(), "--hf-tokenizer", str(system.folder)]) == 0
    batch = toy.build(data, system.flags)[2]
    ids = batch["net_input"]["src_tokens"][0, :-1].tolist() + batch["target"][0].tolist()
    assert ids == templated(vocabulary("qwen2").tokenizer, answered, False)[:-1]


def test_a_chat_that_the_template_refuses_is_named(vocabulary):
    with pytest.raises(DorbError, match="refuses a chat of system, user: no system"):
        of_chat(vocabulary("llama"), system="Be brief.", user="Name a bird.")
