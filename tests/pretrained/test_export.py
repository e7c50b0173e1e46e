import json
import shutil

import pytest
import torch
from fairseq import checkpoint_utils
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from dorb_fairseq.cli import main
from tests import toy

TRAINING = "--lr 2e-2 --max-update 4 --disable-validation"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("t5", "--lora-rank 2"),
        ("flan", ""),
        ("bart", ""),
        ("marian", ""),
        ("pegasus", "--lora-rank 2"),
    ],
)
@torch.no_grad()
def test_the_exported_model_writes_what_the_checkpoint_does(pretrained, tmp_path, kind, more):
    system, out = pretrained(kind), tmp_path / "exported"
    start = shutil.copytree(system.folder, tmp_path / "start")
    with torch.enable_grad():
        flags = f"{system.flags} --hf-model {start} {TRAINING} {more}"
        checkpoint = toy.train(system.data, tmp_path, flags)
    shutil.rmtree(start)  # a checkpoint stands alone
    assert main(["export", str(checkpoint), "--out", str(out)]) == 0

    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)])
    batch = toy.validation_batch(task)
    own, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(out), AutoTokenizer.from_pretrained(out)
    sources = [f"hen {example.source}" for example in batch["examples"]]
    inputs = tokenizer(sources, padding=True, return_tensors="pt")
    real = batch["target"] != tokenizer.pad_token_id
    ours = model.eval()(**batch["net_input"])[0][real][:, :70]
    theirs = own(**inputs, labels=batch["target"]).logits[real][:, :70]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4)
    untrained = toy.build(system.data, system.flags)[0].eval()(**batch["net_input"])[0]
    assert not untrained[real][:, :70].allclose(ours, atol=0.1)

    printed = toy.generate(system.data, checkpoint, "--task text_to_text --beam 1 --max-len-b 9")
    written = tokenizer.batch_decode(
        own.generate(**inputs, max_new_tokens=10), skip_special_tokens=True
    )
    for index, text in zip(batch["id"].tolist(), written, strict=True):
        assert task.vocabulary.decode(printed[index]) == text
    assert json.loads((out / "config.json").read_text())["tie_word_embeddings"] == (kind != "flan")
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1
    assert "'hen ' + text" in (out / "README.md").read_text()


def test_weights_loaded_from_a_checkpoint_stay_untied(pretrained, tmp_path):
    system = pretrained("flan")
    checkpoint = toy.train(system.data, tmp_path, f"{system.flags} {TRAINING} --lr 0")
    (restored,), _, _ = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)])
    model, _, batch = toy.build(system.data, system.flags)
    assert restored.eval()(**batch["net_input"])[0].equal(model.eval()(**batch["net_input"])[0])


def test_bad_exports_are_refused_and_leave_nothing(pretrained, copy_data, tmp_path, capsys):
    system, out = pretrained("t5"), tmp_path / "out"
    good = toy.train(system.data, tmp_path / "t5", f"{system.flags} {TRAINING}")
    stock = toy.train(copy_data, tmp_path / "stock", f"{toy.TRANSFORMER} {TRAINING}")
    (tmp_path / "cut.pt").write_bytes(good.read_bytes()[:999])
    before = set(tmp_path.iterdir())
    for arguments, message in (
        (f"{tmp_path}/none.pt --out {out}", "there is no checkpoint file"),
        (f"{tmp_path}/cut.pt --out {out}", "is not a fairseq checkpoint, or is damaged"),
        (f"{stock} --out {out}", "is of --arch transformer; only hf_seq2seq"),
        (f"{good} --out {tmp_path}/t5", "exists: name a new folder"),
        (f"{good} --out {out} --hf-tokenizer {pretrained('bart').folder}", "another vocabulary"),
    ):
        capsys.readouterr()
        assert main(["export", *arguments.split()]) == 1
        assert message in capsys.readouterr().err
        assert set(tmp_path.iterdir()) == before
