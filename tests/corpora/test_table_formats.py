"""One small table in every format and layout, and fields inside columns."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather, parquet

from dorb_fairseq.errors import DorbError
from tests.tables import as_csv, in_one_folder, pairs, read, save_dataset, splits, write

pytestmark = pytest.mark.usefixtures("in_tmp_path")

PAIRS = [("007", 'say "é", twice'), ("2020-01-02", "if a:\n    b")]
HEADER = ("source", "target")
OBJECTS = [dict(zip(HEADER, pair, strict=True)) for pair in PAIRS]


def found(path, **options):
    return [(e.source, *e.references) for e in splits({"train": [Path(path)]}, **options)["train"]]


def save_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize("save", [parquet.write_table, feather.write_feather])
def test_arrow_formats(save):
    name = "t.parquet" if save is parquet.write_table else "t.feather"
    save(pyarrow.Table.from_pylist(OBJECTS), name)
    assert found(name) == PAIRS
    assert found(Path(name).rename("download")) == PAIRS


def test_maps_and_objects_stored_as_json_have_fields():
    text = pyarrow.string()
    messages = [list(map(json.dumps, chat(("user", "c"), ("assistant", "d"))))]
    columns = {
        "translation": pyarrow.array([[("en", "a"), ("de", "b")]], pyarrow.map_(text, text)),
        "messages": pyarrow.array(messages).cast(pyarrow.list_(pyarrow.json_())),
    }
    parquet.write_table(pyarrow.table(columns), "t.parquet")
    options = {"source_column": "translation.en", "target_columns": ["translation.de"]}
    assert found("t.parquet", **options) == [("a", "b")]
    assert found("t.parquet") == [("c", "d")]


def test_a_saved_dataset_is_read_shard_by_shard():
    assert found(save_dataset(Path("saved"), OBJECTS)) == PAIRS


def test_typed_columns_reach_rewards_as_json():
    row = {"source": "a", "day": datetime.date(2020, 1, 2), "cost": Decimal("1.5"), "raw": b"hi"}
    parquet.write_table(pyarrow.Table.from_pylist([row]), "t.parquet")
    (example,) = splits({"train": [Path("t.parquet")]})["train"]
    assert example.extras["all_rows"] == [{"day": "2020-01-02", "cost": 1.5, "raw": "aGk="}]


@pytest.mark.parametrize(
    "document",
    [
        OBJECTS,
        {"version": 1, "data": OBJECTS},
        {name: [row[name] for row in OBJECTS] for name in HEADER},
        {name: {str(n): row[name] for n, row in enumerate(OBJECTS)} for name in HEADER},
    ],
    ids=["array", "wrapped", "columns", "data-frame"],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_layouts(document, indent):
    assert pairs("t.json", json.dumps(document, indent=indent)) == PAIRS


def test_a_data_frames_blank_is_blank_in_a_json_array_too():
    rows = [{"source": 'a \\" NaN, b\\', "target": float("nan")}, {"source": "c", "target": "NaN]"}]
    assert pairs("t.json", json.dumps(rows)) == [('a \\" NaN, b\\',), ("c", "NaN]")]


def test_json_is_known_under_any_name_and_arrays_take_names():
    assert pairs("t.txt", "\n".join(map(json.dumps, OBJECTS))) == PAIRS
    assert pairs("t.jsonl", "\n".join(map(json.dumps, PAIRS)), columns=HEADER) == PAIRS
    assert pairs("t.json", json.dumps(PAIRS), columns=HEADER) == PAIRS


def test_a_workbook_with_notes_a_title_and_a_margin():
    rows = [["Pairs"], [], [None, "Source", "Target"], *([None, *pair] for pair in PAIRS)]
    assert found(save_workbook(Notes=[["Read me"]], Data=rows)) == PAIRS


def test_a_workbooks_values_become_text():
    rows = [HEADER, (7, 0.5), (datetime.date(2020, 1, 2), "a_x000D_\nb"), ("failed", "#N/A")]
    assert found(save_workbook(Data=rows)) == [("7", "0.5"), ("2020-01-02", "a\nb"), ("failed",)]


def test_a_workbook_under_another_name_keeps_its_control_characters():
    path = Path(save_workbook(Data=[HEADER, ("a_x000D_b", "c_x000B_d_x0041_")]))
    assert found(path.rename("t.csv")) == [("a\rb", "c\vd_x0041_")]


def test_one_of_several_sheets_must_be_chosen():
    path = save_workbook(Old=[HEADER, ("a", "b")], New=[HEADER, *PAIRS])
    with pytest.raises(DorbError, match="--sheet among 'Old', 'New'"):
        found(path)
    assert found(path, sheet="new") == PAIRS


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "title", ["Pairs", 'The "best, newest; pairs', "Source\n\nSaved on:{0}Monday{0}{0}"]
)
def test_a_title_above_the_header_is_left_out(title, separator, caplog):
    content = f"{title.format(separator)}\n{as_csv([HEADER, *PAIRS], delimiter=separator)}"
    assert pairs("t.csv", content) == PAIRS
    assert "as a title above the header" in caplog.text


def test_a_row_of_data_is_not_taken_for_the_header():
    with pytest.raises(DorbError, match="only 'english', 'german'"):
        read("t.csv", "english,german\nriver,Fluss\nsource,Quelle\nsea,Meer\n")


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_file_without_a_header(separator):
    assert pairs("t.txt", as_csv(PAIRS, delimiter=separator), columns=HEADER) == PAIRS


def test_too_few_names_do_not_make_commas_the_separator():
    with pytest.raises(DorbError, match="line 1 has more fields than the 2"):
        read("t.txt", "Go, Tom.\tGeh.\tCC-BY\nHi, you.\tHallo.\tCC-BY\n", columns=HEADER)


def test_dialogue_without_a_header_keeps_its_marks():
    rows = [('"Stop," she said.', "„Halt“, sagte sie."), ('"Coffee?" "No."', '"Kaffee?" "Nein."')]
    content = "".join(f"{a}\t{b}\tCC-BY, 2.0\n" for a, b in rows)
    assert pairs("t.txt", content, columns=[*HEADER, "note"]) == rows


def test_the_user_has_the_last_word_on_quotation_marks():
    assert pairs("t.tsv", 'source\ttarget\n"a"\tb', quotes="markup") == [("a", "b")]
    assert pairs("t.tsv", 'source\ttarget\n"a, b"\tc', quotes="text") == [('"a, b"', "c")]
    assert pairs("t.csv", 'source,target\n"a" b,c', quotes="text") == [('"a" b', "c")]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "mac-roman"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_legacy_encoding_is_read_only_when_named(encoding, end):
    content = as_csv([HEADER, *PAIRS], delimiter="\t", lineterminator="\n").replace("\n", end)
    assert pairs("t.txt", content.encode(encoding), encoding=encoding) == PAIRS
    assert (
        pairs("t.json", json.dumps(OBJECTS, ensure_ascii=False).encode(encoding), encoding=encoding)
        == PAIRS
    )
    with pytest.raises(DorbError, match="pass --encoding"):
        found("t.txt")


def test_utf16_with_cr_line_ends_may_start_a_row_with_any_character():
    assert pairs("t.txt", "source\r一\r".encode("utf-16"), encoding="utf-16") == [("一",)]


@pytest.mark.slow
@in_one_folder
@given(st.lists(st.text().filter(str.strip), min_size=2, max_size=2))
def test_typed_formats_keep_any_text_exactly(texts):
    row = dict(zip(HEADER, texts, strict=True))
    parquet.write_table(pyarrow.Table.from_pylist([row]), "t.parquet")
    write("t.jsonl", json.dumps(row, ensure_ascii=False))
    write("t.json", json.dumps([row], ensure_ascii=False))
    assert found("t.parquet") == found("t.jsonl") == found("t.json") == [tuple(texts)]


NESTED = {
    "translation": {"EN": "a", "de": "b"},
    "answers": {"text": ["c", "d"]},
    "notes": [{"text": "e"}, {"text": "f"}],
    "x.y": "g",
}


@pytest.mark.parametrize(
    ("target", "references"),
    [
        ("translation.de", "b"),
        ("answers.text", "cd"),
        ("answers.text.1", "d"),
        ("notes.text", "ef"),
        ("notes.0.text", "e"),
        ("x.y", "g"),
    ],
)
def test_nested_fields(target, references):
    parquet.write_table(pyarrow.Table.from_pylist([NESTED]), "t.parquet")
    for path in ("t.parquet", write("t.jsonl", json.dumps(NESTED))):
        options = {"source_column": "translation.en", "target_columns": [target]}
        assert found(path, **options) == [("a", *references)]


@pytest.mark.parametrize("target", ["translation.fr", "notes.txt", "x.y.z"])
def test_a_misspelt_field_is_refused(target):
    with pytest.raises(DorbError, match=f"no column '{target}', only 'translation.EN'"):
        read("t.jsonl", json.dumps(NESTED), source_column="translation.en", target_columns=[target])


def chat(*turns):
    return [{"role": role, "content": text} for role, text in turns]


@pytest.mark.parametrize(
    ("row", "options", "texts"),
    [
        ({"messages": chat(("user", "a"), ("assistant", "b"))}, {}, ("a", "b")),
        ({"messages": chat(("user", "a"))}, {}, ("a",)),
        (
            {"messages": chat(("system", "s"), ("user", "a"), ("assistant", "b"))},
            {},
            ("system: s\nuser: a", "b"),
        ),
        (
            {
                "messages": chat(
                    ("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "d")
                )
            },
            {},
            ("user: a\nassistant: b\nuser: c", "d"),
        ),
        (
            {"messages": chat(("user", [{"type": "text", "text": "a"}]), ("assistant", "b"))},
            {},
            ("a", "b"),
        ),
        (
            {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
            {},
            ("a", "b"),
        ),
        (  # on the Hugging Face hub, `source` often names the corpus that a chat came from
            {"source": "forum", "messages": chat(("user", "a"), ("assistant", "b"))},
            {},
            ("a", "b"),
        ),
        (
            {"prompt": chat(("user", "a")), "completion": chat(("assistant", "b"))},
            {"source_column": "prompt", "target_columns": ["completion"]},
            ("a", "b"),
        ),
        ({"source": "forum", "conversations": []}, {}, ("",)),
        (
            {"conversations": [{"from": "human", "value": "a"}, {"from": "bard", "value": "b"}]},
            {},
            ("a", "b"),
        ),
        ({"messages": chat(("user", [{"text": t} for t in ("a", " ", "", "b")]))}, {}, ("a b",)),
        ({"talk": chat(("user", "a"), ("assistant", "b"))}, {"source_column": "talk"}, ("a", "b")),
        ({"source": "a", "target": "b", "messages": chat(("user", "c"))}, {}, ("a", "b")),
    ],
)
def test_a_chats_last_answer_is_the_reference(row, options, texts):
    assert pairs("t.jsonl", json.dumps(row), **options) == [texts]


def test_a_chat_with_a_picture_is_refused():
    row = {"messages": chat(("user", [{"type": "image"}]), ("assistant", "b"))}
    with pytest.raises(DorbError, match="has a picture"):
        read("t.jsonl", json.dumps(row))


@pytest.mark.parametrize("named", [["summary"], ["summary", "summary1", "summary_2"]])
def test_splits_may_differ_in_their_reference_columns(named):
    paths = {
        "train": [write("train.csv", "source,summary\na,b")],
        "valid": [write("valid.csv", "source,summary1,topic1,Summary_2\nc,d,x,e")],
        "test": [write("test.csv", "source\nf")],
    }
    references = [e.references for (e,) in splits(paths, target_columns=named).values()]
    assert references == [["b"], ["d", "e"], []]
