"""fairseq's unmodified commands, on a model that learns four inputs by heart."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dorb_fairseq.cli import main

pytestmark = pytest.mark.slow

# Of different lengths, so that batching reorders them.
ENTRIES = {
    "Oak_Mill | roofColour | green && Oak_Mill | height | 12": "Oak Mill is green (12 m).",
    "Elm_Hall | openingYear | 1902": "Elm Hall opened in 1902.",
    "Ash_Tower | nameInChinese | 塔 && Ash_Tower | roof | flat": "Ash Tower's name is “塔”！",
    "Yew | a | b": "Yes, it is.",
}
CONFIG = """\
# @package _group_
common: {{user_dir: dorb_fairseq, cpu: true, log_format: json}}
task: {{_name: webnlg, data: {folder}/data, eval_bleu: true, eval_bleu_print_samples: true}}
dataset: {{batch_size: 4, validate_interval: 1000, num_workers: 0}}
criterion: {{_name: cross_entropy}}
optimizer: {{_name: adam}}
lr_scheduler: {{_name: fixed}}
optimization: {{lr: [0.01], max_update: 60}}
checkpoint: {{save_dir: {folder}, save_interval: 1000, no_epoch_checkpoints: true}}
model:
  _name: transformer
  share_all_embeddings: true
  dropout: 0.0
  base_layers: 0  # fairseq cannot save a checkpoint if this is left out
  encoder: {{layers: 1, embed_dim: 32, ffn_embed_dim: 32, attention_heads: 2}}
  decoder: {{layers: 1, embed_dim: 32, ffn_embed_dim: 32, attention_heads: 2}}
"""


def run(folder, command, stdin=None):
    name, *arguments = command.split()
    result = subprocess.run(
        [Path(sys.executable).with_name(name), *arguments],
        cwd=folder,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def outputs(log):
    return {int(i): text for i, text in re.findall(r"^D-(\d+)\t\S+\t(.*)$", log, re.MULTILINE)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a checkpoint, and its data under another name than it was trained with."""
    folder = tmp_path_factory.mktemp("run")
    entries = "".join(
        "<entry><modifiedtripleset><mtriple>"
        + triples.replace("&&", "</mtriple><mtriple>")
        + f"</mtriple></modifiedtripleset><lex>{text}</lex></entry>"
        for triples, text in ENTRIES.items()
    )
    xml = folder / "a.xml"
    xml.write_text(f"<benchmark><entries>{entries}</entries></benchmark>", encoding="utf-8")
    splits = f"--train {xml} --valid {xml} --test {xml}"
    assert main(f"prepare webnlg {splits} --out {folder}/data".split()) == 0
    (folder / "tiny.yaml").write_text(CONFIG.format(folder=folder))
    run(folder, f"fairseq-hydra-train --config-dir {folder} --config-name tiny")
    (folder / "data").rename(folder / "moved")
    return folder


TRAINED = "moved --user-dir dorb_fairseq --task webnlg --path checkpoint_last.pt --cpu"


def test_generate_prints_plain_text_under_input_ids_and_scores_it(folder):
    log = run(folder, f"fairseq-generate {TRAINED} --scoring dorb_chrf")
    assert outputs(log) == dict(enumerate(ENTRIES.values()))
    assert "chrf = 100.00 (protocol:none|inputs:4|" in log


def test_interactive_reads_lines_of_triples(folder):
    log = run(folder, f"fairseq-interactive {TRAINED}", stdin="\n".join(ENTRIES))
    assert outputs(log) == dict(enumerate(ENTRIES.values()))


def test_validate_scores_plain_text(folder):
    log = run(folder, f"fairseq-validate {TRAINED} --batch-size 4 --log-format json")
    assert re.search("example hypothesis: (.*)", log)[1] in ENTRIES.values()
    assert float(json.loads(re.search(r'\{.*"valid_bleu".*\}', log)[0])["valid_bleu"]) == 100


def test_train_runs_wmt_with_workers_and_shared_embeddings(wmt_data, tmp_path):
    log = run(
        tmp_path,
        f"fairseq-train {wmt_data} --user-dir dorb_fairseq --task wmt --arch transformer_tiny "
        "--share-all-embeddings --optimizer adam --lr 0.003 --batch-size 2 --max-epoch 3 "
        "--num-workers 1 --no-save --cpu --log-format json",
    )
    first, _, last = map(float, re.findall(r'"train_loss": "(.*?)"', log))
    assert last < first
