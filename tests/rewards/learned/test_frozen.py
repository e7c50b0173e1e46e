"""What holds for every learned reward: loading, batches, the cache and refusals."""

import random
import shutil

import pytest
import torch

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward, load_rewards
from dorb_fairseq.rewards.learned import frozen

EXTRAS = {"context": "the cat is a dog", "answer": "cat", "answer_start": 4}
CAT = Example("the cat is a dog", ["who is a dog ?"], EXTRAS)
_RNG = random.Random(0)
OUTPUTS = list({" ".join(_RNG.choices(["ant", "bee", "eel"], k=k)): 0 for k in range(1, 25)})


@pytest.fixture(params=["entailment", "faithfulness", "qpp", "qap", "bertscore"])
def spec(request, nli, qqp, reader):
    return f"{request.param}:model={ {'qpp': qqp, 'qap': reader}.get(request.param, nli) }"


def test_an_empty_output_scores_zero_and_an_overlong_one_is_cut(spec):
    empty, blank, long = load_reward(spec)(["", " \n", "ant " * 200], [CAT] * 3)
    assert empty == blank == 0 < long <= 1


def test_a_score_does_not_depend_on_its_batch_even_in_the_last_bit(spec):
    reward = load_reward(f"{spec}:cache_size=0:device=cpu")
    assert reward(OUTPUTS, [CAT] * 24) == [reward([text], [CAT])[0] for text in OUTPUTS]


def test_loading_and_scoring_leave_the_random_state_alone(spec):
    before = torch.get_rng_state(), random.getstate()
    load_reward(spec)(["ant"], [CAT])
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]


def test_half_precision_is_close_and_is_in_the_signature(spec):
    full, half = (load_reward(f"{spec}:precision={name}") for name in ("fp32", "BF16"))
    assert half(["ant bee"], [CAT]) != full(["ant bee"], [CAT])
    assert half(["ant bee"], [CAT]) == pytest.approx(full(["ant bee"], [CAT]), abs=0.05)
    assert half.settings.startswith(f"model:{spec.split('=')[1]}|precision:bf16|max-length:64")


def test_batches_hold_texts_of_like_length(nli, batches):
    # With the reference and three special tokens, the pairs have 9 to 32 tokens.
    load_reward(f"entailment:model={nli}:batch_size=5:device=cpu")(OUTPUTS, [CAT] * 24)
    assert batches == [(5, 32), (3, 32), (5, 24), (3, 24), (5, 16), (3, 16)]


def test_repeats_are_cached_and_the_least_recent_is_forgotten(nli, batches):
    reward = load_reward(f"entailment:model={nli}:cache_size=2")

    def rows_read(*outputs):
        batches.clear()
        reward(outputs, [CAT] * len(outputs))
        return sum(rows for rows, _ in batches)

    calls = [("ant", "bee", "ant"), ("bee",), ("ant",), ("eel",), ("ant",), ("bee",)]
    assert [rows_read(*outputs) for outputs in calls] == [2, 0, 0, 1, 0, 1]


def test_rewards_share_one_frozen_model_until_the_last_is_gone(nli, monkeypatch):
    loads, load = [], frozen.load_pretrained
    monkeypatch.setattr(frozen, "load_pretrained", lambda *a: loads.append(a) or load(*a))
    rewards = load_rewards(
        f"entailment:model={nli},faithfulness:model={nli}/:batch_size=2,bertscore:model={nli}"
    )
    assert len(loads) == 1
    (network,) = (shared.network for shared in frozen._in_use.values())
    assert not any(p.requires_grad for p in network.parameters())
    assert not any(module.training for module in network.modules())
    del rewards
    assert not frozen._in_use


def test_an_encoder_gives_way_to_the_same_model_with_its_head(nli):
    bertscore = load_reward(f"bertscore:model={nli}:cache_size=0")
    before = bertscore(["ant"], [CAT])
    entailment = load_reward(f"entailment:model={nli}")
    assert entailment._frozen.config is bertscore._frozen.config
    assert bertscore(["ant"], [CAT]) == before


def test_an_empty_reference_matches_nothing(nli):
    for reward in load_rewards(f"entailment:model={nli},bertscore:model={nli}"):
        examples = [Example("", [""]), Example("", [" ", "bee"]), Example("", ["bee"])]
        empty, mixed, alone = reward(["ant"] * 3, examples)
        assert (empty, mixed) == (0, alone)


def test_a_model_that_overflows_is_named(nli):
    reward = load_reward(f"entailment:model={nli}:precision=fp16")
    next(iter(frozen._in_use.values())).network.classifier.weight.fill_(torch.nan)
    with pytest.raises(DorbError, match=f"entailment: {nli} gave NaN.*precision=fp32"):
        reward(["ant"], [CAT])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("entailment:model={qqp}", "{qqp} is not an entailment model: its labels are LABEL_0, "),
        ("faithfulness:model={reader}", "{reader} is not a trained text classifier: .*Question"),
        ("qpp:model={encoder}", "{encoder} is not a trained text classifier: .*classifier.bias"),
        ("qpp:model={nli}", "{nli} is not a paraphrase classifier, which has one label or two"),
        ("qpp:model={sentiment}", "not a paraphrase classifier: its labels are sad, glad"),
        ("qap:model={nli}", "{nli} is not an extractive question-answering model"),
        ("entailment:model={nli}:label=yes", "has no label yes, only neutral, "),
        ("entailment:model={nli}/absent", "there is no model folder {nli}/absent"),
        ("entailment:model={nli}/config.json", "is a file: name the .* folder"),
        ("entailment:model={nli.parent}", "it has no config.json"),
        ("entailment:model={nli}:device=cuda99", "the device cuda99 cannot be used"),
        ("entailment:model={nli}:device='cuda:99'", "the device cuda:99 cannot be used"),
        ("entailment:model={nli}:precision=int4", "choose from fp32, bf16, fp16"),
        ("entailment:model={nli}:max_length=65", "max_length must be from 16 to the model's 64"),
        ("entailment:batch_size=0", "batch_size must be 1 or more"),
        ("entailment:batch_size=1.5", "batch_size must be a whole number"),
        ("qap:cap=false", "unknown option 'cap'; choose from model, device, precision, "),
        ("bertscore:model={nli}:layer=3", "layer must be from 0 to 2"),
    ],
)
def test_a_bad_model_or_option_gets_one_line(tiny, nli, qqp, reader, spec, message):
    folders = {"nli": nli, "qqp": qqp, "reader": reader}
    folders |= {"encoder": tiny("Model"), "sentiment": tiny(labels=["sad", "glad"])}
    with pytest.raises(DorbError, match=message.format(**folders)) as refusal:
        load_reward(spec.format(**folders))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.txt", None, "tokenizer"),
        ("model.safetensors", None, "did not load"),
        ("model.safetensors", "cut short", "did not load"),
        ("config.json", '{"model_type": "resnet"}', "not a trained text classifier: .* resnet"),
    ],
)
def test_a_damaged_folder_is_refused(nli, tmp_path, name, content, message):
    shutil.copytree(nli, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(name))
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(DorbError, match=message):
        load_reward(f"entailment:model={tmp_path}")


def test_an_unreachable_name_gets_one_line(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(DorbError, match=r"^reward 'qpp:model=no/such': the model no/such did not"):
        load_reward("qpp:model=no/such")


def test_an_english_default_is_not_used_for_another_language():
    with pytest.raises(DorbError, match=r"roberta-large-mnli, reads English and not de: .*:model="):
        load_reward("entailment", "de")


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"context": "a"}, "example 1 has no answer, answer_start in its extras"),
        ({**EXTRAS, "answer_start": 5}, "'cat', which is not at offset 5"),
        ({**EXTRAS, "answer": "owl", "answer_start": -1}, "not at offset -1"),
    ],
)
def test_qap_checks_its_extras_even_for_empty_outputs(reader, extras, message):
    with pytest.raises(DorbError, match=message):
        load_reward(f"qap:model={reader}")(["", ""], [CAT, Example("", [], extras)])
