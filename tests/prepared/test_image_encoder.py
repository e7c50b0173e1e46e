import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from dorb_fairseq.prepared.features import FeatureStore
from dorb_fairseq.prepared.image_encoder import ImageEncoder
from tests import captioned

SIZE = 64


def save(model, folder):
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "image_mean": 0.5, "image_std": 0.25}'
    )
    return folder


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """Random weights, and a map of 8 by 8 for a picture of `SIZE`."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
    model = transformers.ResNetModel(config).eval()
    return model, save(model, tmp_path_factory.mktemp("resnet"))


def picture(number):
    return Image.fromarray(np.random.default_rng(number).integers(0, 256, (SIZE, SIZE, 3), "u1"))


def pixels(number):
    return (torch.tensor(np.array(picture(number))).permute(2, 0, 1)[None] / 255 - 0.5) / 0.25


@pytest.fixture
def prepare(tmp_path, resnet):
    captions = captioned.write_karpathy(tmp_path / "a.json", ["train", "val", "test"])
    (tmp_path / "images").mkdir()
    for number in range(3):
        picture(number).save(tmp_path / f"images/p{number}.jpg", format="PNG")
    flags = f"--images {tmp_path}/images --encoder {resnet[1]} --image-size {SIZE} --grid 2"
    return lambda: captioned.prepare(captions, tmp_path / "out", *flags.split())


@torch.no_grad()
def test_regions_are_the_means_of_the_maps_quarters_for_old_and_new_images(
    tmp_path, resnet, prepare
):
    assert prepare() == 0
    store = FeatureStore(tmp_path / "out")
    for number in range(3):
        (states,) = resnet[0](pixels(number)).last_hidden_state
        quarters = [states[:, y : y + 4, x : x + 4].mean((1, 2)) for y in (0, 4) for x in (0, 4)]
        np.testing.assert_allclose(store[f"p{number}.jpg"], torch.stack(quarters), 1e-3, 1e-6)

    task, *_ = captioned.build(tmp_path / "out", captioned.TOP_DOWN)
    typed = task.read_typed(f"{tmp_path}/images/p1.jpg")
    np.testing.assert_allclose(typed.extras["regions"], store["p1.jpg"], 1e-3)


@torch.no_grad()
def test_a_transformers_regions_are_its_patches_at_any_size(tmp_path):
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=32, patch_size=16, num_hidden_layers=1, **sizes)
    model = transformers.ViTModel(config).eval()
    expected = model(pixels(0), interpolate_pos_encoding=True).last_hidden_state[:, 1:]
    found = ImageEncoder(str(save(model, tmp_path)), SIZE, grid=7)([picture(0)])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_missing_and_corrupt_images_are_named_and_nothing_is_written(tmp_path, prepare, capsys):
    cut, empty = tmp_path / "images/p0.jpg", tmp_path / "images/p2.jpg"
    picture(0).save(cut)
    cut.write_bytes(cut.read_bytes()[:-500])
    empty.write_bytes(b"")
    assert prepare() == 1
    error = capsys.readouterr().err
    assert all(part in error for part in ("2 of the images", f"{cut}: ", f"{empty} is not"))

    empty.unlink()
    assert prepare() == 1
    assert "for 1 of the 3 images: p2.jpg" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
