import numpy as np
import pytest
from PIL import Image

from dorb_fairseq.corpora.captions import ImageName
from dorb_fairseq.corpora.image_files import find_pictures, read_picture
from dorb_fairseq.errors import DorbError


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 90, "a.jpg", (90, 90, 90)),
        ("CMYK", (255, 0, 0, 0), "a.jpg", (0, 255, 255)),
        ("I;16", 90 * 257, "a.png", (90, 90, 90)),
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("P", (200, 10, 20), "a.gif", (200, 10, 20)),
        ("1", 1, "a.bmp", (255, 255, 255)),
    ],
)
def test_every_mode_is_read_as_it_looks(tmp_path, mode, colour, name, expected):
    Image.new(mode, (40, 24), colour).save(tmp_path / name)
    pixels = np.asarray(read_picture(tmp_path / name, 8))
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, (8, 8, 3)), atol=2)


def test_a_photograph_taken_sideways_is_turned_upright(tmp_path):
    stored = Image.new("L", (64, 32))
    stored.paste(255, (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left side is the top
    stored.save(tmp_path / "a.jpg", exif=exif)
    pixels = np.asarray(read_picture(tmp_path / "a.jpg", 16))
    assert pixels[:6].min() > 240
    assert pixels[10:].max() < 15


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def find(folder, *names):
    found = find_pictures([ImageName(name, "") for name in names], [folder])
    return [file.removeprefix(f"{folder}/") for file in found]


def test_pictures_are_found_at_any_depth_through_links_and_in_any_case(tmp_path):
    root = tmp_path / "root"
    touch(tmp_path, "root/x/y/A.JPG", "root/.copy/a.jpg", "root/t/1.jpg", "far/1.jpg")
    (root / "v").symlink_to(tmp_path / "far")
    (root / "x/loop").symlink_to(root)
    assert find(root, "val/a.jpg", "v/1.jpg", "t/1.jpg") == ["x/y/A.JPG", "v/1.jpg", "t/1.jpg"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.jpg"], "1.jpg could be .*t/1.jpg or .*v/1.jpg"),
        (["t/2.jpg", "v/2.jpg"], "t/2.jpg could be of the image t/2.jpg or v/2.jpg"),
        (["3.jpg", "2.jpg", "4.jpg"], "no file in .* for 2 of the 3 images: 3.jpg, 4.jpg"),
    ],
)
def test_no_pairing_is_guessed(tmp_path, names, message):
    touch(tmp_path, "t/1.jpg", "v/1.jpg", "t/2.jpg")
    with pytest.raises(DorbError, match=message):
        find(tmp_path, *names)
