import gzip
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.corpora.image_files import read_array
from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared import read_examples, read_manifest
from dorb_fairseq.prepared.features import FeatureStore, plain_caption
from dorb_fairseq.rewards.tokenizers.ptb import caption_words
from tests import captioned
from tests.captioned import regions, tsv_row

SPLITS = ["train", "val", "restval", "test"]


@pytest.fixture
def prepare(tmp_path):
    captions = captioned.write_karpathy(tmp_path / "captions.json", SPLITS)
    return lambda *flags: captioned.prepare(
        captions, tmp_path / "out", "--vocabulary", "words", "--features", *flags
    )


def assert_stored(folder):
    store = pickle.loads(pickle.dumps(FeatureStore(folder)))
    for number in range(len(SPLITS)):
        assert isinstance(store[f"p{number}.jpg"], np.memmap)
        np.testing.assert_array_equal(store[f"p{number}.jpg"], regions(number))


@pytest.mark.parametrize(
    ("caption", "plain"),
    [
        ("A man 's T-shirt , wet .", "a man's t-shirt wet"),
        ('It is n\'t "3.5" (or 1,000)--dogs,cats & 5%!', "it isn't 3.5 or 1,000 dogs cats & 5%"),
        ("The dogs’ ‘Café’…", "the dogs café"),
        ("一只狗，在跑。", "一只狗 在跑"),
    ],
)
def test_plain_captions(caption, plain):
    assert plain_caption(caption) == plain


@given(st.lists(st.sampled_from(["A", "Dog's", "dog 's", "t-shirt,", '"red"', "3.5", "-", "."])))
def test_coco_scoring_sees_the_same_words_in_a_plain_caption(words):
    caption = " ".join(words)
    assert caption_words(plain_caption(caption)) == caption_words(caption)


def test_arrays_by_id_stem_or_name_in_each_shape(tmp_path, prepare):
    (folder := tmp_path / "arrays").mkdir()
    np.save(folder / "000100.npy", regions(0)[0].astype(np.float64))
    np.savez_compressed(folder / "p1.npz", feat=regions(1)[None], boxes=np.zeros(4))
    np.save(folder / "P2.jpg.npy", np.asfortranarray(regions(2)))
    np.savez(folder / "103.npz", regions(3))
    assert prepare(folder) == 0
    assert prepare(folder, "--overwrite") == 0
    assert_stored(tmp_path / "out")

    train = read_manifest(tmp_path / "out").splits["train"]
    assert (train.inputs, train.references, train.dropped) == (2, 4, 0)
    assert next(read_examples(tmp_path / "out", "test")).references[0] == "A grey dog."
    words = (tmp_path / "out/dict.en.txt").read_text().split()[::2]
    assert {word for word in words if "slot" not in word} == {"a", "red", "blue", "dog", "runs"}


def test_tables_in_any_order_with_spare_and_repeated_rows(tmp_path, prepare, caplog):
    (folder := tmp_path / "tables").mkdir()
    rows = [tsv_row(100 + number, regions(number)) for number in (3, 7, 1, 0, 2)]
    (folder / "a.tsv.0").write_bytes(("\ufeff" + "\r\n\r\n".join(rows[:3])).encode())
    header = "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures"
    text = "\n".join([header, *rows[3:], tsv_row(103, regions(9))])
    (folder / "b.tsv.gz").write_bytes(gzip.compress(text.encode()))
    assert prepare(folder) == 0
    assert_stored(tmp_path / "out")
    assert "several rows of features for p3.jpg" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "for 1 of the 4 images: p2.jpg"),
        (lambda file: file.write_bytes(file.read_bytes()[:-5]), "102.npy is damaged"),
        (lambda file: file.write_bytes(b""), "102.npy is damaged"),
        (lambda file: np.save(file, np.array([{}])), "102.npy is damaged, or is not"),
        (lambda file: np.save(file, np.ones((2, 5))), "102.npy) have width 5, and those of p0.jpg"),
        (lambda file: np.save(file, np.ones((0, 6))), "of shape (0, 6)"),
        (lambda file: np.save(file, np.full((2, 6), np.nan)), "102.npy) hold NaN"),
        (lambda file: np.save(file, np.full((2, 6), 7e4)), "beyond ±65,504"),
        (lambda file: np.save(file.with_stem("p2"), regions(2)), "the image p2.jpg could be"),
        (lambda file: file.with_suffix(".tsv").touch(), "both TSV and array files"),
    ],
)
def test_bad_arrays_are_named_and_nothing_is_written(tmp_path, prepare, capsys, spoil, message):
    folder = captioned.write_arrays(tmp_path / "arrays", len(SPLITS))
    spoil(folder / "102.npy")
    assert prepare(folder) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arrays", "captions.json"]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("", "for 1 of the 4 images: p3.jpg"),
        (tsv_row(103, regions(3))[:-3], "line 4 (p3.jpg) is cut short"),
        (tsv_row(103, regions(3)).replace("\t1\t", "\t4\t"), "6 numbers, which do not fill 4"),
        (tsv_row(103, np.ones((2, 4), "<f4")), "line 4) have width 4"),
        (tsv_row(103, regions(3)).replace("\t", ","), "line 4 is not a row of bottom-up features"),
    ],
)
def test_bad_rows_are_named(tmp_path, prepare, capsys, last, message):
    rows = [tsv_row(100 + number, regions(number)) for number in range(3)]
    (tmp_path / "rows.txt").write_text("\n".join([*rows, last]))
    assert prepare(tmp_path / "rows.txt") == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("end", "encoding", "message"), [("\r", "utf-8", "CR alone"), ("\n", "utf-16", "is UTF-16")]
)
def test_a_table_saved_otherwise_is_refused(tmp_path, prepare, capsys, end, encoding, message):
    rows = "".join(tsv_row(100 + number, regions(number)) + end for number in range(4))
    (tmp_path / "a.tsv").write_bytes(rows.encode(encoding))
    assert prepare(tmp_path / "a.tsv") == 1
    assert message in capsys.readouterr().err


def test_an_archive_of_unknown_arrays_lists_them(tmp_path):
    np.savez(tmp_path / "a.npz", boxes=regions(0), pooled=regions(0))
    with pytest.raises(DorbError, match="holds the arrays boxes, pooled"):
        read_array(tmp_path / "a.npz")


def test_images_in_two_splits_are_reported_and_stored_once(tmp_path, caplog):
    (tmp_path / "list.txt").write_text("100.jpg#0\tA dog\n")
    arrays = captioned.write_arrays(tmp_path / "arrays", 1)
    assert captioned.prepare(tmp_path / "list.txt", tmp_path / "out", "--features", arrays) == 0
    assert "train and valid share 1 of their sources" in caplog.text
    assert (tmp_path / "out/features.bin").stat().st_size == 2 * regions(0).size


def test_features_are_never_all_in_memory(tmp_path, prepare):
    prepare(captioned.write_arrays(tmp_path / "arrays", len(SPLITS)))  # loads the modules
    captions = captioned.write_karpathy(tmp_path / "many.json", SPLITS * 25)
    rows = (tsv_row(100 + number, np.ones((20, 2048), "<f4")) + "\n" for number in range(100))
    with (tmp_path / "a.tsv").open("w") as file:
        file.writelines(rows)
    tracemalloc.start()
    captioned.prepare(captions, tmp_path / "many", "--features", tmp_path / "a.tsv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "many/features.bin").stat().st_size / 3


def test_a_cut_or_newer_store_is_refused(tmp_path, prepare):
    prepare(captioned.write_arrays(tmp_path / "arrays", len(SPLITS)))
    values, index = tmp_path / "out/features.bin", tmp_path / "out/features.json"
    values.write_bytes(values.read_bytes()[:-2])
    with pytest.raises(DorbError, match=r"features\.bin is missing or cut short"):
        FeatureStore(tmp_path / "out")
    index.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(DorbError, match="has format_version 2"):
        FeatureStore(tmp_path / "out")
