"""fairseq's own programs, unmodified, each in a process of its own."""

import re

import pytest

from tests import toy

pytestmark = pytest.mark.slow

PLUGIN = ("--user-dir", "dorb_fairseq", "--cpu")


def test_train_validate_generate_and_interactive(copy_data, fine_tune, tmp_path):
    flags = f"{fine_tune} --criterion apdc --max-update 2 --bandit-round 2 --save-dir {tmp_path}"
    flags = toy.training_flags(copy_data, f"{flags} --num-workers 1 --eval-bleu")
    code, output = toy.run_program("fairseq-train", *flags, cwd=toy.ROOT)
    assert code == 0, output
    (line,) = toy.run_log(tmp_path)

    # From another folder, where `--user-dir dorb_fairseq` names no path.
    model = (copy_data, "--path", tmp_path / "checkpoint_last.pt", *PLUGIN)
    flags = ("--task=translation", "--batch-size=8")
    code, output = toy.run_program("fairseq-validate", *model, *flags, cwd=tmp_path)
    assert code == 0, output
    score = float(re.search(r"reward_bleu ([\d.]+)", output)[1])
    assert score == pytest.approx(100 * line["scores"]["bleu"], abs=1e-3)

    code, output = toy.run_program("fairseq-generate", *model, "--gen-subset=valid", cwd=tmp_path)
    assert code == 0, output
    source, generated = (re.search(rf"^{kind}-0\t.*?([a-z ]*)$", output, re.M)[1] for kind in "SD")
    code, output = toy.run_program("fairseq-interactive", *model, cwd=tmp_path, input=source)
    assert code == 0, output
    assert re.search(r"^D-0\t.*\t(.*)$", output, re.M)[1] == generated


def test_hydra_train(copy_data, tmp_path):
    (tmp_path / "run.yaml").write_text(
        f"""# @package _group_
common: {{user_dir: dorb_fairseq, cpu: true}}
task: {{_name: translation, data: {copy_data}}}
model:
  _name: transformer
  base_layers: 0
  encoder: {{layers: 1, embed_dim: 16, ffn_embed_dim: 16}}
  decoder: {{layers: 1, embed_dim: 16, ffn_embed_dim: 16, input_dim: 16, output_dim: 16}}
criterion: {{_name: dorb, rewards: "chrf,rouge_l", reward_schedule: hm, bandit_round: 1}}
dataset: {{batch_size: 8, num_workers: 0}}
optimizer: {{_name: adam}}
lr_scheduler: {{_name: fixed}}
optimization: {{max_update: 2, lr: [0.001]}}
checkpoint: {{save_dir: {tmp_path / "run"}}}
"""
    )
    command = ("fairseq-hydra-train", "--config-dir", tmp_path, "--config-name", "run")
    code, output = toy.run_program(*command, cwd=tmp_path)
    assert code == 0, output
    assert [line["child"] for line in toy.run_log(tmp_path / "run")] == ["chrf", "chrf"]

    code, output = toy.run_program(*command, "criterion.rewards=blue", cwd=tmp_path)
    assert code != 0
    assert re.match(r"fairseq-hydra-train: error: .*blue", output.splitlines()[-1])
