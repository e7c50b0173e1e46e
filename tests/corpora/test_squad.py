import gzip
import json

import pytest

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.squad import read_squad
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example

CONTEXT = "Zoë's mill\nopened in 1932."


def question(start=21, **fields):
    answers = [{"text": "1932", "answer_start": start}, {"text": "in 1932", "answer_start": 18}]
    return {"id": "q7", "question": " When did  it open? ", "answers": answers, **fields}


def write(path, *questions, titles=("Mill",), encoding="utf-8"):
    paragraphs = [{"context": CONTEXT, "qas": questions or [question()]}]
    data = [{"title": title, "paragraphs": paragraphs} for title in titles]
    path.write_text(json.dumps({"data": data}, ensure_ascii=False, indent=1), encoding=encoding)
    return path


def test_a_question_gives_an_example_with_its_first_answer(tmp_path):
    extras = {"context": CONTEXT, "answer": "1932", "answer_start": 21}
    assert list(read_squad([write(tmp_path / "a.json")], max_words=3)) == [
        Example("in <answer> 1932 </answer> .", ["When did it open?"], extras)
    ]


def test_unanswerable_questions_are_dropped(tmp_path):
    path = write(tmp_path / "a.json", question(answers=[]), question(is_impossible=True))
    assert list(read_squad([path])) == [Dropped("unanswerable")] * 2


def test_files_as_people_save_them_read_alike(tmp_path):
    clean = write(tmp_path / "a.json")
    write(tmp_path / "b.JSON", question("21", id=7), titles=[None], encoding="utf-8-sig")
    (tmp_path / "c.json.gz").write_bytes(gzip.compress(clean.read_bytes().replace(b"\n", b"\r\n")))
    assert list(read_squad([tmp_path])) == list(read_squad([clean])) * 3


def test_a_wrong_offset_names_its_file_its_question_and_the_text_there(tmp_path):
    with pytest.raises(DorbError, match=r"a\.json, question q7: .*'1932'.* 22 .*'932\.'"):
        list(read_squad([write(tmp_path / "a.json", question(22))]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not valid JSON"),
        (b'{"data": [{"paragraphs": [{"qas": []}]}]}', r"`context` - at `\$.data\[0\].paragraphs"),
        ('{"data": []}'.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_other_formats_are_refused(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(DorbError, match=rf"a\.json .*{message}"):
        list(read_squad([tmp_path / "a.json"]))


def test_a_list_picks_articles_however_it_spells_them(tmp_path):
    first = write(tmp_path / "a.json", titles=["Caf%C3%A9_Row", "Mill"])
    second = write(tmp_path / "b.json", titles=["Old Weir"])
    (tmp_path / "list").write_bytes("\ufeffOld_Weir\r\n\r\ncafe\u0301 row \r\n".encode())
    (kept, *_) = read_squad([first])
    picked = list(read_squad([first, second], tmp_path / "list"))
    assert picked == [kept, Dropped("in an unlisted article"), kept]


@pytest.mark.parametrize(
    ("titles", "message"),
    [
        ("Mill\nOld_Weir\nDam", r"'Old_Weir', which is not in .*a\.json \(nor are 1 more"),
        ("\n", "lists no article"),
    ],
)
def test_a_list_that_does_not_fit_is_refused(tmp_path, titles, message):
    (tmp_path / "list").write_text(titles)
    with pytest.raises(DorbError, match=message):
        list(read_squad([write(tmp_path / "a.json")], tmp_path / "list"))


@pytest.mark.slow
def test_the_du_test_split_has_its_published_size(shared):
    folder = shared / "data/squad/du_split"
    read = list(read_squad([folder], folder / "doclist-test.txt"))
    examples = [e for e in read if isinstance(e, Example)]
    assert (len(examples), len(read) - len(examples)) == (11877, 10570)
