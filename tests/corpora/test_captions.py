import json
import lzma
import os
from pathlib import Path

import pytest

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.captions import read_captions
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from tests import captioned


def read(path, content, split="train", listed=None):
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    if listed is not None:
        path.with_name("list.txt").write_bytes(listed.encode())
    return list(
        read_captions([path], split, None if listed is None else path.with_name("list.txt"))
    )


def test_one_karpathy_file_holds_every_split_and_restval_is_for_training(tmp_path):
    path = captioned.write_karpathy(tmp_path / "a.json", ["test", "restval", "Val", "train"])
    names = {s: [e.source for e in read_captions([path], s)] for s in ("train", "valid", "test")}
    assert names == {"train": ["p1.jpg", "p3.jpg"], "valid": ["p2.jpg"], "test": ["p0.jpg"]}


def test_a_karpathy_image_has_its_folder_its_coco_id_and_tokens_where_raw_text_lacks(tmp_path):
    sentences = [{"raw": "A cat. ", "tokens": ["a", "cat"]}, {"tokens": ["two", "cats"]}]
    image = {"filepath": "val", "filename": "c.jpg", "imgid": 0, "cocoid": 42.0, "split": "train"}
    text = "\ufeff" + json.dumps({"images": [image | {"sentences": sentences}]})
    assert read(tmp_path / "a.JSON.xz", lzma.compress(text.encode())) == [
        Example("val/c.jpg", ["A cat.", "two cats"], {"image_id": "42"})
    ]


def test_coco_captions_are_gathered_from_anywhere_and_put_on_one_line(tmp_path):
    captions = [(2, " A dog\nruns.\n"), (1, "A cat.\0"), (9, "Lost."), ("2", "Dog"), (2, " . ")]
    coco = {
        "annotations": [{"image_id": image, "caption": text} for image, text in captions],
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in (1, 2, 3)],
    }
    assert read(tmp_path / "a.json", coco) == [
        Example("1.jpg", ["A cat."], {"image_id": "1"}),
        Example("2.jpg", ["A dog runs.", "Dog"], {"image_id": "2"}),
        Example("3.jpg", [], {"image_id": "3"}),
        Dropped('not among the "images"'),
    ]


@pytest.mark.parametrize(
    "text",
    [
        'a.jpg.1#0\tA, "b" .\nb.jpg#0\tTwo\na.jpg#1\tA',
        '\ufeffa.jpg#0\tA, "b" .\r\n\r\nb.jpg\tTwo\r\n\t\r\na.jpg#1\t A \r\n',
        'image,caption\na.jpg,"A, ""b"" ."\n"b.jpg","Two"\na.jpg,A\n',
        'image_name;comment_number;comment;\na.jpg;0;"A,\n""b"" .";\n;;\nb.jpg;0;Two;\na.jpg;1;A',
        '"a.jpg#0"\t"A, ""b"" ."\n"b.jpg#0"\t"Two"\n"a.jpg#1"\t"A"',
        'a.jpg#0\t"A, ""b"" ."\nb.jpg#0\tTwo\na.jpg#1\tA',
        'image_name| comment_number| comment\na.jpg| 0| A, "b" .\nb.jpg| 4   Two\na.jpg| 1| A\n',
        'image,caption\ra.jpg,A, "b" .\rb.jpg,Two\ra.jpg,A\n',
        '\ufeffa.jpg#0\tA, "b" .\n\ufeffb.jpg#0\t\tTwo\n\ufeffa.jpg#1\tA\n',
    ],
)
def test_flickr_lists_as_published_and_as_copied(tmp_path, text):
    assert read(tmp_path / "captions.txt", text) == [
        Example("a.jpg", ['A, "b" .', "A"], {"image_id": "a"}),
        Example("b.jpg", ["Two"], {"image_id": "b"}),
    ]


def test_a_list_chooses_by_name_or_id_whatever_split_the_file_gives(tmp_path):
    text = captioned.write_karpathy(tmp_path / "a.json", ["test"] * 4).read_text()
    found = read(tmp_path / "a.json", text, listed="\ufeffP3.JPG\r\n\r\nimages/p0\r\n0102.0\r\n")
    assert [getattr(e, "source", e) for e in found] == [
        *("p0.jpg", Dropped("unlisted"), "p2.jpg", "p3.jpg")
    ]


@pytest.mark.parametrize("listed", ['"é.jpg"\r\n', "é.jpg,\r,\r", "e\u0301.jpg\n"])
def test_a_list_may_come_from_a_spreadsheet_or_a_mac_folder(tmp_path, listed):
    found = read(tmp_path / "a.txt", "é.jpg\tA\nb.jpg\tB\n", listed=listed)
    assert found == [Example("é.jpg", ["A"], {"image_id": "é"}), Dropped("unlisted")]


def test_captions_may_come_through_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(b"a.jpg#0\tA dog\n")
    with os.fdopen(reading):
        found = list(read_captions([Path(f"/dev/fd/{reading}")], "train"))
    assert found == [Example("a.jpg", ["A dog"], {"image_id": "a"})]


_IMAGE = {"filename": "a.jpg", "split": "train", "sentences": []}


@pytest.mark.parametrize(
    ("name", "content", "listed", "message"),
    [
        ("a.json", '{"images": [{', None, "a.json is not valid JSON"),
        pytest.param("a.json", '{"images":' + "[" * 100_000, None, "too deep", id="deep"),
        ("a.json", '{"images": []}'.encode("utf-16"), None, "not UTF-8 text .* --encoding"),
        ("a.json", b'{"images": [{"filename": "\xe9"}]}', None, "not UTF-8 text .* --encoding"),
        ("a.json", [{"image_id": 1, "caption": "A"}], None, "neither Karpathy nor COCO"),
        ("a.json", {"images": [_IMAGE, {"filename": "b.jpg"}]}, None, "image 2: .*`sentences`"),
        ("a.json", {"images": [{}], "annotations": [{"image_id": 1}]}, None, "1: .*`caption`"),
        ("a.json", {"images": [_IMAGE | {"split": "trian"}]}, None, "a.jpg in the split 'trian'"),
        ("a.json", {"images": [_IMAGE | {"split": "val"}]}, None, "for --train, only for val"),
        ("a.json", {"images": [_IMAGE, _IMAGE]}, None, "a.jpg a second time"),
        ("a.txt", "a.jpg#0\tA dog\nand a cat\n", None, "line 2 is not an image's file name"),
        ("a.txt", "a.jpg#0\tA dog\n", "a.jpg\nb.jpg\nc.jpg", r"image b.jpg, .*nor are 1 more"),
        ("a.csv", 'a.jpg,"A dog\nb.jpg,A cat\n', None, "line 2 is broken CSV"),
        ("a.txt", "a.jpg#0\tA dog\tchecked\n", None, "line 1 has a column beside the image"),
        ("a.csv", "a.jpg,0,A dog\n", None, "add the header image,caption_number,caption"),
        ("a.csv", "caption,image\nA dog,a.jpg\n", None, "line 1 .* the header image,caption"),
        ("a.json", {"images": [_IMAGE | {"sentences": [{"text": "A"}]}]}, None, "neither `raw`"),
        ("a.txt", "a.jpg#0\tA dog\n", "\n", "lists no images"),
    ],
)
def test_bad_captions_are_refused_by_cause(tmp_path, name, content, listed, message):
    with pytest.raises(DorbError, match=message):
        read(tmp_path / name, content, listed=listed)


def test_the_real_files_give_their_published_counts_and_agree_with_each_other(shared):
    flickr = shared / "data/flickr8k"
    listed = read_captions(
        [flickr / "Flickr8k.token.txt.xz"], "test", flickr / "Flickr_8k.testImages.txt.xz"
    )
    captions = {e.source: e.references for e in listed if isinstance(e, Example)}
    karpathy = list(read_captions([flickr / "dataset_flickr8k.991.json.xz"], "test"))
    assert (len(captions), len(karpathy)) == (1000, 125)
    assert all(e.references == captions[e.source] for e in karpathy)

    coco = list(read_captions([shared / "data/coco/captions_val2017.json.xz"], "valid"))
    assert (len(coco), sum(len(e.references) for e in coco)) == (5000, 25014)
