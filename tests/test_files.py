import bz2
import gzip
import lzma

import pytest

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import MAX_LINE_LENGTH, find_files, read_byte_rows, read_lines

TEXT = "Größe\n\n你好，世界\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", TEXT.encode()),
        ("a.txt", TEXT.encode("utf-8-sig")),
        ("a.txt", TEXT.replace("\n", "\r\n").encode()),
        ("a.txt", TEXT.rstrip().encode()),
        ("a.GZ", gzip.compress(TEXT.encode(), mtime=0)),
        ("a.xz", lzma.compress(TEXT.encode())),
        ("a.bz2", bz2.compress(TEXT.encode())),
        ("a.txt", b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(True))),
        ("a.txt", TEXT.replace("\n", "\r\r\n").encode()),
    ],
    ids=["plain", "bom", "crlf", "no-final-newline", "gzip", "xz", "bzip2", "joined", "crcrlf"],
)
def test_lines_do_not_depend_on_how_the_file_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list(read_lines(tmp_path / name)) == ["Größe", "", "你好，世界"]
    assert list(read_lines(tmp_path / name, allow_cr=True)) == ["Größe", "", "你好，世界"]


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("", bytes), (".gz", gzip.compress), (".xz", lzma.compress), (".bz2", bz2.compress)],
    ids=["plain", "gzip", "xz", "bzip2"],
)
def test_where_cr_is_allowed_the_first_line_decides(tmp_path, suffix, pack):
    path = tmp_path / f"a{suffix}"
    for content, lines in {b"a\rb\nc\r": ["a", "b", "c"], b"a\nb\rc\n": ["a", "b\rc"]}.items():
        path.write_bytes(pack(content))
        assert list(read_lines(path, allow_cr=True)) == lines


def test_byte_rows_keep_their_numbers_and_their_bytes(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfa 1 \r\n \r\n\xef\xbb\xbf\xe9\t2")
    assert list(read_byte_rows(tmp_path / "a")) == [(1, b"a 1"), (3, b"\xe9\t2")]


def test_only_a_line_feed_ends_a_line(tmp_path):
    (tmp_path / "a").write_bytes("a\rb\x85c\u2028d\x0ce\nf\n".encode())
    assert list(read_lines(tmp_path / "a")) == ["a\rb\x85c\u2028d\x0ce", "f"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a",
            "one\nGröße\n".encode("latin-1"),
            r"not UTF-8 text \(at b.one.nGr.xf6.*pass --encoding",
        ),
        ("a", "one\n".encode("utf-16-le"), "line 1 holds a NUL"),
        ("a", b"one\rtwo\r", "CR alone"),
        ("a", b"one\rtwo\n", "CR alone"),
        ("a", b"one\n" + b"x" * (MAX_LINE_LENGTH + 1), "line 2 has over 1,000,000"),
        ("a.gz", gzip.compress(b"one\n", mtime=0)[:-6], "a.gz: Compressed file ended"),
        ("a.xz", b"this is plain text, not xz", "a.xz: Input format not supported"),
    ],
    ids=["latin-1", "utf-16", "cr", "cr-then-lf", "long", "truncated", "misnamed"],
)
def test_unreadable_text_is_refused_with_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DorbError, match=message):
        list(read_lines(tmp_path / name))


def test_folders_are_searched_in_order_without_hidden_files(tmp_path):
    for name in ["b.XML", "a/c.xml.gz", "a/._c.xml", ".cache/d.xml", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_files(tmp_path, ".xml") == [tmp_path / "a/c.xml.gz", tmp_path / "b.XML"]
    with pytest.raises(DorbError, match=r"holds no \.json files"):
        find_files(tmp_path, ".json")
