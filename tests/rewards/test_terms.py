import openpyxl
import pytest

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward

SOURCES = ["A Dog and a bike.", "A hot dog.", "Dogma", "a dog, a dog", "A bike"]
OUTPUTS = ["Ein Köter und ein Fahrrad.", "Ein Hotdog.", "Dogma", "ein hund", "Ein Radfahrer"]
SCORES = [1 / 2, 1, None, 1, 0]
ENTRIES = [("dog", "Hund"), ("dog", "Köter"), ("hot dog", "Hotdog"), ("bike", "Rad")]


def lines(separator):
    return "".join(f"{term}{separator}{own}\n" for term, own in ENTRIES)


def with_glossary(path, options=""):
    reward = load_reward(f"terms:glossary={path}{options}", "de")
    return reward, [Example(source, []) for source in SOURCES]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bare.tsv", lines("\t")),
        ("bare.txt", "\ufeff" + lines(";").replace("\n", "\r\n\r\n")),
        ("usual.csv", "Source,Target\n" + lines(",")),
        ("titled.csv", "Our terms\n\nterm;translation;note\n" + lines(";")),
        ("named.csv", "Our terms\nEnglish,Deutsch\n" + lines(",")),
        ("turned.csv", "de-DE,EN\n" + "".join(f"{own},{term}\n" for term, own in ENTRIES)),
        ("ids.csv", "id,en,de\n" + "".join(f"1,{term},{own}\n" for term, own in ENTRIES)),
        ("names.csv", "Chinese,German\n" + lines(",")),
        ("map.json", '{"dog": ["Hund", "Köter"], "hot dog": "Hotdog", "bike": "Rad"}'),
    ],
)
def test_a_glossary_is_the_same_however_it_is_saved(tmp_path, name, text):
    (tmp_path / "clean.tsv").write_text(lines("\t"))
    (tmp_path / name).write_text(text, newline="")
    reward, examples = with_glossary(tmp_path / name)
    assert reward(OUTPUTS, examples) == SCORES
    assert reward.settings == with_glossary(tmp_path / "clean.tsv")[0].settings


def test_the_corpus_score_is_the_share_of_all_terms(tmp_path):
    book = openpyxl.Workbook()
    for entry in ENTRIES:
        book.active.append(entry)
    book.save(tmp_path / "terms.xlsx")
    for options, found in (("", 3), (":endings=true", 4), (":lowercase=false", 1)):
        reward, examples = with_glossary(tmp_path / "terms.xlsx", options)
        required = 4 if "lowercase" in options else 5  # "Dog" is then no term
        totals = reward.statistics(OUTPUTS, examples).sum(0)
        assert reward.corpus_score(totals) == found / required


@pytest.mark.parametrize("first", ["Taxi,Taxi", "German,Deutsch", "target,Ziel"])
def test_a_first_entry_is_not_taken_for_a_header(tmp_path, first):
    (tmp_path / "terms.csv").write_text(f"{first}\n{lines(',')}")
    term, own = first.split(",")
    assert with_glossary(tmp_path / "terms.csv")[0]([own], [Example(term, [])]) == [1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"source": "Quelle", "target": "Ziel", "bike": "Rad"}'),
        ("a.csv", "bike,Rad\nit,es\nof,de\n"),
    ],
)
def test_later_entries_are_not_taken_for_a_header(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert with_glossary(tmp_path / name)[0](["Rad"], [Example("bike", [])]) == [1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"source,target\ndog,Hund\ncat,\n", "", "line 3 needs a term and its translation"),
        (b"dog,Hund,noun\n", "", "more fields than the 2"),
        (b"", "", "is empty"),
        ("dog,Köter\n".encode("cp1252"), "", "pass :encoding=NAME"),
        (b"dog,Hund\n", ":encoding=latin-99", "is not an encoding"),
        (b"dog,Hund\n", ":encoding=base64", "is not an encoding"),
        (b"dog,Hund\n", ":column=mine", "not both"),
    ],
)
def test_a_bad_glossary_is_refused(tmp_path, content, options, message):
    (tmp_path / "terms.csv").write_bytes(content)
    with pytest.raises(DorbError, match=message):
        with_glossary(tmp_path / "terms.csv", options)


def test_a_bom_is_no_part_of_the_first_term_when_utf_8_is_named(tmp_path):
    (tmp_path / "terms.json").write_text('{"bike": "Rad"}', "utf-8-sig")
    reward, *_ = with_glossary(tmp_path / "terms.json", ":encoding=UTF8")
    assert reward(["Rad"], [Example("bike", [])]) == [1]


@pytest.mark.parametrize(
    ("cell", "score"),
    [
        (["new york", "c++", "York City"], 2 / 3),
        ("new york, C++, ork", 2 / 3),
        ("1,000; C++ in", 1),
        ("1,000, tea", 1 / 2),
        ("['New York', 'tea']", 1 / 2),
        ("苹果|香蕉|Cafe\u0301|it's", 3 / 4),
        (7, 0),
        (" ; ", None),
        (None, None),
    ],
)
def test_a_column_lists_its_terms(cell, score):
    output = "It’s C++ in New  York: 1,000 cafés, one café. 我吃苹果了"
    assert load_reward("terms")([output], [Example("", [], {"Terms": cell})]) == [score]
