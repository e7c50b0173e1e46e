"""What we ask of transformers and peft, and what we keep them from doing."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import transformers

from dorb_fairseq import pretrained
from dorb_fairseq.errors import DorbError
from dorb_fairseq.pretrained import load_image_model, load_model, load_pretrained
from tests import toy


def test_no_model_gets_kernels_from_the_hub(pretrained, tmp_path):
    system = pretrained("bart")
    if not transformers.AutoModel.from_pretrained(system.folder).use_kernels:
        pytest.skip("this transformers swaps in no kernels unasked")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor"}'
    )
    model = toy.build(system.data, system.flags)[0]
    networks = {
        "a new run's": model.network,
        "a checkpoint's": model.blueprint.build(),
        "a reward's or an embedding's": load_pretrained("AutoModel", str(system.folder))[1],
        "an image encoder's": load_image_model(str(tmp_path))[1],
    }
    assert [whose for whose, network in networks.items() if network.eval().use_kernels] == []


def test_a_models_config_cannot_choose_an_attention_kernel(pretrained, tmp_path):
    folder = shutil.copytree(pretrained("bart").folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["attn_implementation"] = "no such kernel"
    (folder / "config.json").write_text(json.dumps(config))
    assert load_model("AutoModel", str(folder)).config._attn_implementation == "sdpa"


def test_a_torchaudio_built_for_another_torch_is_done_without(tmp_path):
    (tmp_path / "torchaudio.py").write_text("raise OSError('undefined symbol')")
    code = "from transformers import utils; assert not utils.is_torchaudio_available()"
    path = os.pathsep.join([str(tmp_path), *sys.path])
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)


@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("0.9.0", r"--lora-rank needs peft 0\.\d+ or later, not 0\.9\.0"),
        ("99.0", r"peft 99\.0 is installed but fails to import: no HybridCache"),
    ],
)
def test_a_library_that_cannot_work_is_refused_for_its_true_reason(
    tmp_path, monkeypatch, version, message
):
    (tmp_path / "peft.py").write_text("raise ImportError('no HybridCache')")
    (record := tmp_path / f"peft-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: peft\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "peft", raising=False)
    with pytest.raises(DorbError, match=message):
        pretrained.import_extra("peft", "--lora-rank")
