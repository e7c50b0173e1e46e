import gzip
import json
import tarfile

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.cnndm import lead, read_cnndm
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example

STORY = "(CNN) -- A mill\n\nIt â€ is\u00a0old!\n\n@highlight\n\nNEW: A mill\n\n@highlight\n\nOld?\n"
EXAMPLE = Example("(CNN) -- A mill. It â€ is\u00a0old!", ["NEW: A mill.\nOld?"])
# The SHA-1 test vectors of FIPS 180.
LONG_URL = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"
HASHES = {
    "abc": "a9993e364706816aba3e25717850c26c9cd0d89d",
    LONG_URL: "84983e441c3bd26ebaae4aa1f95129e5e54670f1",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return [folder / name for name in files]


def test_stories_as_people_save_them_read_alike(tmp_path):
    windows = "\ufeff" + STORY.replace("\n", " \r\n").replace("@h", "@H")
    write(tmp_path, {"a.story": STORY, "b.STORY": windows, "._a.story": "x", "notes.txt": "x"})
    (tmp_path / "c.story.gz").write_bytes(gzip.compress(STORY.replace("\n\n", "\n").encode()))
    assert list(read_cnndm([tmp_path, tmp_path / "a.story"])) == [EXAMPLE] * 4


@pytest.mark.parametrize("end", [".", "!", "?", "'", '"', "”", "’", ")", "。"])
def test_final_punctuation_gets_no_full_stop(tmp_path, end):
    paths = write(tmp_path, {"a.story": f"a{end}\n5%\n@highlight\nb{end}"})
    assert list(read_cnndm(paths)) == [Example(f"a{end} 5%.", [f"b{end}"])]


def test_json_lines_give_what_a_story_gives(tmp_path):
    article = STORY.partition("@")[0]
    forms = ["NEW: A mill\r\nOld?", ["NEW: A mill", "", " Old?"], "NEW: A mill. Old?\n"]
    lines = [json.dumps({"article": article, "highlights": form}) for form in forms]
    assert list(read_cnndm(write(tmp_path, {"a.jsonl": "\n\n".join(lines)}))) == [EXAMPLE] * 3


@pytest.mark.parametrize(
    ("highlights", "reference"),
    [
        ("It rains. We stay in.", "It rains.\nWe stay in."),
        (["It rains. We stay in."], "It rains. We stay in."),
    ],
)
def test_a_text_is_split_into_sentences_and_a_lists_item_is_not(tmp_path, highlights, reference):
    paths = write(tmp_path, {"a.jsonl": json.dumps({"article": "A.", "highlights": highlights})})
    assert list(read_cnndm(paths)) == [Example("A.", [reference])]


def test_the_hubs_parquet_and_a_csv_give_what_a_story_gives(tmp_path):
    row = {"id": "f3", "article": STORY.partition("@")[0], "highlights": "NEW: A mill\nOld?"}
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    write(tmp_path, {"a.csv": 'ID,Article,Highlights\n{},"{}","{}"'.format(*row.values())})
    assert list(read_cnndm([tmp_path / "a.parquet", tmp_path / "a.csv"])) == [EXAMPLE] * 2


@pytest.mark.parametrize(
    ("summary", "reference"),
    [
        ("<t> a mill . </t> <t> old ! or not . </t>", "a mill .\nold ! or not ."),
        ("<s> a mill . </s> <s> old . </s>", "a mill .\nold ."),
        ("A mill<n>Old", "A mill.\nOld."),
        ("a mill<q>old", "a mill.\nold."),
        ("Dr. Oak's mill . Old .", "Dr. Oak's mill .\nOld ."),
    ],
)
def test_line_files_keep_their_sentence_breaks(tmp_path, summary, reference):
    paths = write(tmp_path, {"a.src": "A mill .\n", "a.tgt": summary})
    assert list(read_cnndm(paths)) == [Example("A mill .", [reference])]


def test_articles_alone_have_no_references(tmp_path):
    paths = write(tmp_path, {"a.txt": "A.\nB.\n"})
    assert list(read_cnndm(paths)) == [Example("A.", []), Example("B.", [])]


def test_json_lines_are_told_by_their_content_and_a_story_is_not_taken_for_lines(tmp_path):
    files = {"a.txt": '{"article": "A.", "highlights": "B."}', "b.txt": "C.\r\n@highlight\r\nD."}
    table, story = write(tmp_path, files)
    assert list(read_cnndm([table])) == [Example("A.", ["B."])]
    with pytest.raises(DorbError, match=r"b\.txt holds a story, .* named \.story"):
        list(read_cnndm([story]))


def test_swapped_line_files_are_reported(tmp_path, caplog):
    articles, summaries = write(tmp_path, {"article": "A long text.", "abstract": "Short."})
    list(read_cnndm([articles, summaries]))
    assert not caplog.messages
    list(read_cnndm([summaries, articles]))
    assert "give the articles first" in caplog.text


def test_incomplete_stories_are_dropped_by_name_up_to_a_point(tmp_path, caplog):
    files = {
        "a.jsonl": '{"article": "", "highlights": "x", "id": "f3"}\n' * 12,
        "b.story": "Text.\n\n@highlight\n\n",
        "c.src": "A long text.\nAnother.",
        "c.tgt": "<t> </t>\nB.",
    }
    assert list(read_cnndm(write(tmp_path, files))) == [
        *[Dropped("no article")] * 12,
        *[Dropped("no highlights")] * 2,
        Example("Another.", ["B."]),
    ]
    assert [text.replace(f"{tmp_path}/", "") for text in caplog.messages[9:]] == [
        "dropping a.jsonl, line 10 (id f3): it has no article",
        "dropping b.story: it has no highlights",
        "dropping line 1 of c.src and c.tgt: it has no highlights",
        "dropped 2 more with no article",
    ]


def test_a_url_list_picks_and_orders_stories(tmp_path):
    write(tmp_path, {f"{name}.story": f"{url}\n@highlight\nx" for url, name in HASHES.items()})
    urls, _ = write(tmp_path, {"urls": f"\ufeffabc\r\n\r\n{LONG_URL} \r\n", "other.story": STORY})
    assert [e.source for e in read_cnndm([tmp_path], urls)] == ["abc.", f"{LONG_URL}."]


@pytest.mark.parametrize(
    ("name", "urls", "message"),
    [
        ("a.story", "\nabc", rf"urls, line 2: {HASHES['abc']}\.story, the story of abc, is not in"),
        ("a.story", "\n", "lists no URLs"),
        ("a.jsonl", "abc", r"picks among \.story files"),
    ],
)
def test_a_url_list_that_does_not_fit_is_refused(tmp_path, name, urls, message):
    path, listing = write(tmp_path, {name: STORY, "urls": urls})
    with pytest.raises(DorbError, match=message):
        next(read_cnndm([path], listing))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jsonl": '\n{"text": "a"}'}, r"a\.jsonl, line 2 .*no column 'article', only 'text'"),
        ({"a.jsonl": "\n"}, r"a\.jsonl is empty"),
        ({"a.json": "[\n]"}, r"a\.json is empty"),
        ({"a.jsonl": '{"text": "a"}', "b.jsonl": '{"text": "b"}'}, "dorb prepare table --train"),
        ({"a.src": "a\nb", "b.txt": '{"t": "a"}\n{"t": "b"}'}, r"b\.txt is a table"),
        ({"a.txt": "A text.\tShort.\nAnother.\tBrief."}, "dorb prepare table --train"),
        ({"a.json": "[" * 100_000 + "]" * 100_000}, "too deep a nesting"),
        ({"a.src": "a\nb", "a.tgt": "a"}, "differ in length"),
        ({"a.target": "a", "b.txt": "a"}, "given as a source"),
        ({"a": "Short.\n" * 10, "b": "A much longer text.\n" * 10}, "give the articles first"),
        ({"a.src": "a", "b.story": STORY}, r"a\.src has no file of summaries"),
        ({"b.story": STORY, "a.src": "a"}, r"a\.src has no file of summaries"),
        ({"a.tar.xz": ""}, "unpack it"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(DorbError, match=message):
        list(read_cnndm(write(tmp_path, files)))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Sen. J. Oak left the U.S. Navy at 5 p.m. Monday.", "Ex-Gov. Ash paid $2.5.", "Why?"],
        ['"Why?" he asked.', 'She said, "No."', "(It is No. 1... Really.)", "3 left."],
        ["mr. oak said : `` go . ''", "he went .", "why ?"],
        ["it is old.", "it is shut."],
        [],
    ],
)
def test_lead_gives_the_first_sentences(sentences):
    assert lead(" ".join(sentences)) == "\n".join(sentences[:3])


@given(st.text("aB.?\"') ", max_size=30))
def test_splitting_loses_no_word(text):
    assert lead(text, count=30).split() == text.split()


@pytest.mark.slow
def test_every_cnn_story_is_read(shared, tmp_path):
    with tarfile.open(shared / "data/cnndm/cnn_stories.tar.xz", "r|xz") as archive:
        for number, member in enumerate(archive):
            if member.isfile():
                (tmp_path / f"{number}.story").write_bytes(archive.extractfile(member).read())
    examples = list(read_cnndm([tmp_path]))
    summaries = [e.references[0].split("\n") for e in examples]
    assert len(examples) == 7054
    assert set(map(len, summaries)) == {1, 2, 3, 4, 5}
    assert sum(any(line.startswith("NEW:") for line in lines) for lines in summaries) == 816
    assert sum("â€" in e.source + e.references[0] for e in examples) == 87
