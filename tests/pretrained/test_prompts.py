"""A decoder-only model's prompts and targets, against `apply_chat_template`."""

import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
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
    return tokenizer.apply_chat_template(chat, add_generation_prompt=is_prompt)["input_ids"]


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


def test_a_long_prompt_loses_its_middle(vocabulary):
    own = vocabulary("qwen2")
    limit = len(own.source_ids("")) + 8
    assert own.cut_source(own.source_ids("HEAD" + "x" * 99 + "TAIL"), limit) == own.source_ids(
        "HEADTAIL"
    )


def test_a_chat_in_a_table_keeps_its_turns(pretrained, vocabulary, tmp_path):
    names = {"user": "human", "assistant": "gpt"}
    answered = [*CHAT, {"role": "assistant", "content": "An owl."}]
    row = {"conversations": [{"from": names[x["role"]], "value": x["content"]} for x in answered]}
    (table := tmp_path / "chats.jsonl").write_text(json.dumps(row))
    system, data = pretrained("qwen2"), tmp_path / "data"
    command = f"prepare table --train {table} --valid {table} --out {data} --max-length 200"
    assert main([*command.split(), "--hf-tokenizer", str(system.folder)]) == 0
    batch = toy.build(data, system.flags)[2]
    ids = batch["net_input"]["src_tokens"][0, :-1].tolist() + batch["target"][0].tolist()
    assert ids == templated(vocabulary("qwen2").tokenizer, answered, False)[:-1]


def test_a_chat_that_the_template_refuses_is_named(vocabulary):
    with pytest.raises(DorbError, match="refuses a chat of system, user: no system"):
        vocabulary("llama").chat_ids("", [{"role": "system", "content": "Be brief."}, CHAT[0]])
