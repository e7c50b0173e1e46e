"""Pretrained models under the real fairseq-train, for each task and criterion."""

import json
import logging
import re

import pytest
import torch
import transformers

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.models.hf import lora
from tests import toy
from tests.models.conftest import as_cnndm, as_squad, as_webnlg, name_rows

SHORT = "--max-output-length 8 --max-update 2 --disable-validation"


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["scst", "dorb", "apdc", "mixer", "rl4nmt", "otrl"])
@pytest.mark.parametrize("kind", ["t5", "bart", "marian", "pegasus", "gpt2", "qwen2", "opt"])
def test_every_criterion_has_a_gradient_for_every_trained_weight(pretrained, kind, criterion):
    system = pretrained(kind)
    flags = f"{system.flags} --criterion {criterion} --rewards chrf --max-output-length 8"
    model, built, batch = toy.build(system.data, flags)
    built.curriculum.start({"chrf": 0.0})
    loss = built(model, batch)[0]
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    assert all(p.grad.any() for p in model.parameters() if p.requires_grad and p.dim() == 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write", "suffix", "task", "spelled"),
    [
        ("webnlg", as_webnlg, "xml", "webnlg", "subject: "),
        ("squad", as_squad, "json", "question_generation", "[answer] "),
        ("cnndm", as_cnndm, "jsonl", "summarization", "So "),
    ],
)
def test_each_text_task_trains_and_generates(
    pretrained, tmp_path, name, write, suffix, task, spelled
):
    folder, raw, data = pretrained("t5").folder, tmp_path / f"all.{suffix}", tmp_path / "data"
    raw.write_text(write(name_rows(4, seed=1)))
    preparing = f"prepare {name} --train {raw} --valid {raw} --hf-tokenizer {folder} --out {data}"
    assert main(preparing.split()) == 0
    lost = json.loads((data / "manifest.json").read_text())["splits"]["train"]["lost_characters"]
    assert lost == ({"\n": 4} if task == "summarization" else {})

    flags = f"--task {task} --arch hf_seq2seq --hf-model {folder} --criterion scst {SHORT}"
    _, criterion, batch = toy.build(data, flags)
    vocabulary, dictionary = criterion.task.vocabulary, criterion.task.source_dictionary
    assert spelled in vocabulary.decode(dictionary.string(batch["net_input"]["src_tokens"][0]))
    assert not (batch["target"] == dictionary.unk()).any()
    if task == "summarization":  # rewards see the sentence breaks that the reference has
        assert criterion.task.as_lines("Ant left. To Bee.") == "Ant left.\nTo Bee."
    checkpoint = toy.train(data, tmp_path / "run", flags)
    assert len(toy.generate(data, checkpoint, f"--task {task} --max-len-b 4")) == len(batch["id"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_a_run_with_lora_and_the_kl_penalty_resumes_exactly(pretrained, tmp_path, caplog, kind):
    system = pretrained(kind)
    flags = f"{system.flags} {SHORT} --criterion scst --rewards chrf --lora-rank 2 --kl-weight 1"
    flags += " --lr 1e-2 --log-interval 1"
    with caplog.at_level(logging.INFO):
        whole = toy.train(system.data, tmp_path / "whole", f"{flags} --max-update 4")
    divergences = [float(x) for x in re.findall(r'"start_kl": "(.*?)"', caplog.text)]
    assert divergences[0] == 0 < divergences[3]
    assert "random weights" not in caplog.text
    toy.train(system.data, tmp_path / "parts", flags)
    toy.assert_same_weights(
        toy.train(system.data, tmp_path / "parts", f"{flags} --max-update 4"), whole
    )


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "layers"), [("flan", "q,v"), ("gpt2", "c_attn")])
def test_lora_trains_only_adapters_and_passes_to_and_from_runs_without(
    pretrained, tmp_path, kind, layers
):
    system = pretrained(kind)
    flags = f"{system.flags} --lr 1e-2 {SHORT}"
    plain = toy.train(system.data, tmp_path / "plain", flags)
    more = f"--criterion scst --rewards chrf --kl-weight 0.1 --finetune-from-model {plain}"
    adapted = toy.train(system.data, tmp_path / "lora", f"{flags} {more} --lora-rank 2")

    before, state = torch.load(plain)["model"], torch.load(adapted)
    after = state["model"]
    frozen = {k.replace(".base_layer", ""): x for k, x in after.items() if "lora" not in k}
    torch.testing.assert_close(frozen, dict(before), rtol=0, atol=0)
    assert not all(x.equal(before[key]) for key, x in lora.merged(after).items())
    kept = state["extra_state"]["dorb"]["start"]["weights"]
    assert all(2 in weight.shape for weight in kept)

    with pytest.raises(DorbError, match="cannot resume with other --lora flags"):
        toy.train(system.data, tmp_path / "lora", f"{flags} {more} --lora-rank 2 --lora-alpha 9")

    logits = []
    for adapters in ("--lora-rank 2", "", f"--lora-rank 3 --lora-alpha 5 --lora-modules {layers}"):
        model, _, batch = toy.build(system.data, f"{flags} {adapters}")
        model.load_state_dict(dict(after))
        logits.append(model.eval()(**batch["net_input"])[0])
        torch.testing.assert_close(logits[-1], logits[0], rtol=0, atol=1e-4)


def test_a_folder_in_another_vocabulary_is_refused(pretrained, copy_data):
    t5, bart = pretrained("t5"), pretrained("bart")
    with pytest.raises(DorbError, match=f"has another vocabulary.*--hf-tokenizer {t5.folder}"):
        toy.build(bart.data, t5.flags)
    weights = toy.build(bart.data, bart.flags)[0].state_dict()
    with pytest.raises(DorbError, match="the checkpoint has another vocabulary"):
        toy.build(t5.data, t5.flags)[0].load_state_dict(weights)
    with pytest.raises(DorbError, match="cannot read this data's vocabulary: run `dorb prepare`"):
        toy.build(copy_data, f"--arch hf_seq2seq --hf-model {t5.folder}")
    with pytest.raises(DorbError, match="needs a folder from `dorb prepare --hf-tokenizer"):
        toy.build(copy_data, "--arch hf_seq2seq")


def test_wrong_models_and_flags_are_refused_by_name(pretrained, tmp_path):
    system = pretrained("t5")
    transformers.GPT2Config().save_pretrained(tmp_path / "gpt")
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/config.json").write_text('{"model_type": "no_such_kind"}')
    for flags, message in (
        (f"--hf-model {tmp_path}/gpt", "not an encoder-decoder text model.*its type is gpt2"),
        (f"--hf-model {tmp_path}/odd", "did not load.*no_such_kind"),
        (f"--hf-model {tmp_path}/absent", "there is no model folder"),
        ("--lora-alpha 4", "no effect without --lora-rank"),
        ("--lora-rank 2 --lora-modules q_proj", "must be among k, o, q, v, wi, wo"),
    ):
        with pytest.raises(DorbError, match=message):
            toy.build(system.data, f"{system.flags} {flags}")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "bart", "pegasus", "llama", "opt"])
def test_candidates_are_decoded_as_fairseq_generate_does(pretrained, tmp_path, kind):
    system, decoding = pretrained(kind), "--beam 3 --max-len-b 7"
    flags = f"{system.flags} --criterion scst --rewards chrf --max-output-length 8 --max-update 1"
    toy.train(system.data, tmp_path, f"{flags} {decoding}")
    toy.assert_judged_as_generated(system.data, tmp_path, "text_to_text", decoding)


def test_the_first_score_is_near_the_top_of_the_log(pretrained, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    system = pretrained("t5")
    toy.train(system.data, tmp_path, f"{system.flags} --criterion scst {SHORT}")
    assert caplog.text[: caplog.text.index("before training: bleu")].count("\n") < 50


@pytest.mark.slow
@pytest.mark.parametrize("has_first_stage", [False, True])
def test_the_start_is_judged_anew_without_the_trained_adapters(
    pretrained, tmp_path, has_first_stage
):
    system, run = pretrained("t5"), tmp_path / "run"
    flags = f"{system.flags} --criterion scst --rewards chrf --max-output-length 8 --max-len-b 8"
    if has_first_stage:
        flags += f" --finetune-from-model {toy.train(system.data, tmp_path, f'{flags} {SHORT}')}"
    flags += " --lora-rank 2 --lr 0.1 --mle-weight 1"
    toy.train(system.data, run, f"{flags} --max-update 6")
    start, *_, last = toy.verdict(run)["candidates"]
    (run / "checkpoint_best.pt").unlink()
    toy.train(system.data, run, f"{flags} --max-update 7")
    assert toy.verdict(run)["candidates"][0] == start
    assert start["scores"] != last["scores"]


@pytest.mark.slow
def test_under_lora_only_the_adapters_are_averaged(pretrained, tmp_path):
    system = pretrained("t5")
    flags = f"{system.flags} --criterion scst --rewards chrf --max-output-length 8 --max-len-b 8"
    flags += " --lora-rank 2 --average-weights recent --max-update 10 --validate-interval 99"
    state = torch.load(toy.train(system.data, tmp_path, flags))
    adapters = {name for name in state["model"] if re.search(r"\.lora_[AB]\.", name)}
    assert set(state["extra_state"]["dorb"]["average"]["mean"]) == adapters
    assert toy.verdict(tmp_path)["candidates"][-2]["is_average"]
