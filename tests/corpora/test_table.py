import codecs
import csv
import gzip
import hashlib
import json
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.corpora.table import open_table
from dorb_fairseq.corpora.table_columns import Columns
from dorb_fairseq.corpora.table_rows import Layout
from dorb_fairseq.errors import DorbError
from tests.tables import as_csv, in_one_folder, pairs, read, splits, write

pytestmark = [
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.usefixtures("in_tmp_path"),
]


def as_json_lines(rows):
    return "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])


CLEAN = 'source,target\n"a, b","say ""é"""\nc,"d\ne"\n'
OBJECTS = ['{"source": "a, b", "target": "say \\"é\\""}', '{"Target": ["d\\ne"], "SOURCE": "c"}']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CLEAN),
        ("t.csv", CLEAN.replace("\nc,", "\n\ufeffsource,target\nc,")),
        ("t.CSV.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("t.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("t.csv", CLEAN.replace("\n", "\r")),
        ("t.csv", ',,\n\n Source , TARGET ,,\n"a, b", "say ""é""",,\n,,\n \nc,"d\ne"'),
        ("t.csv", 'source;target;price, net, EUR\na, b;"say ""é"""\n;;\nc;"d\ne";1,5\n'),
        ("t.csv", '\ufeffsep=;\r\nsource;target\r\na, b;"say ""é"""\r\nc;"d\ne"\r\n'),
        ("t.csv", 'source\ttarget\n"a, b"\t"say ""é"""\nc\t"d\ne"\n'),
        ("t.txt", '"source"\t"target"\n"a, b"\t"say ""é"""\n"c"\t"d\ne"\n'),
        ("t.jsonl", "\ufeff" + "\r\n\r\n".join(OBJECTS)),
        ("t.jsonl", "\r".join(OBJECTS)),
        ("t.jsonl", "".join(f"\ufeff{line}\n" for line in OBJECTS)),
        ("t.csv", CLEAN.replace("\nc,", '\n\ufeff"source","target"\n\ufeffc,')),
        ("t.csv", CLEAN.replace("\n", "\r\r\n")),
        ("t.json", "\n".join(OBJECTS)),
        ("t.json", "\ufeff [\n" + ",\n".join(OBJECTS) + "]"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(name, content):
    assert pairs(name, content) == [("a, b", 'say "é"'), ("c", "d\ne")]


@pytest.mark.parametrize(
    "rows",
    [
        [('"Hi," she said', "a"), ('"Quoted, too"', "b")],
        [('"never closed', "a"), ("b", "c")],
        [('"opens', "a"), ("b", 'closes"'), ('5" disk', "d")],
        [('"opens', "a"), ("b", 'closes"')],
        [('"opens', 'closes"')],
        [('"Hi"', "a")],
        [('"Hi, you"', "a, b")],
        [('"Go," I said.', "走"), ('"Rain?" "No."', '"下雨吗?""不。"')],
        [('"下雨吗?""不。"', "a"), ('a 5" disk', "b")],
    ],
)
def test_unquoted_tsv_keeps_its_quotation_marks(rows):
    assert pairs("t.tsv", "\n".join(map("\t".join, [("source", "target"), *rows]))) == rows


def test_a_guess_about_quotation_marks_is_reported(caplog):
    assert pairs("t.tsv", 'source\ttarget\n"a, b"\tc\n') == [("a, b", "c")]
    assert "quotation marks are read as markup, unless --quotes text" in caplog.text


def test_a_short_row_with_an_inch_mark_unquotes_nothing():
    assert pairs("t.tsv", 'source\ttarget\nIt is 5"\n"No."\tb') == [('It is 5"',), ('"No."', "b")]


def test_dialogue_needs_no_warning(caplog):
    read("t.tsv", 'source\ttarget\n"Go," I said.\t"Geh!"')
    assert not caplog.messages


def test_a_quoted_header_shows_markup_as_r_writes_it():
    assert pairs("t.tsv", '"source"\t"target"\t"ok"\n"a"\t"b"\tTRUE\n') == [("a", "b")]


def test_a_list_that_a_data_frame_wrote_as_text_is_reported(caplog):
    assert pairs("t.csv", as_csv([("source", "target"), ("a", ["b", "c"])])) == [
        ("a", "['b', 'c']")
    ]
    assert "t.csv, line 2: a list is read as one text" in caplog.text


def test_a_lone_column_keeps_its_commas():
    assert pairs("t.csv", 'source\na, b\n"c; d\ne"\n') == [("a, b",), ("c; d\ne",)]


def test_a_stray_cr_does_not_split_a_row():
    assert pairs("t.tsv", "source\ttarget\na\rb\tc\n") == [("a b", "c")]


def test_a_column_is_found_however_its_accents_are_stored():
    assert pairs("t.csv", "source,re\u0301sume\u0301\na,b", target_columns=["Résumé"]) == [
        ("a", "b")
    ]


BAD_FILES = [
    ("t.csv", "\n,,\n", "t.csv is empty"),
    ("t.csv", "source,target\n", "has no rows of data"),
    ("t.csv", "\ntext;summary\na;b", "line 3 has no column 'source', only 'text', 'summary'"),
    ("t.csv", "source,target, Target\na,b,c", "line 1 has two columns named 'Target'"),
    ("t.csv", "source,all_rows\na,b", "'all_rows' is reserved"),
    ("t.csv", 'source,target\na,"b\nc"\nd,e,f', "line 4 has more fields than the 2"),
    ("t.csv", "source,target,\na,b, c,", "line 2 has more fields than the 2"),
    ("t.csv", 'source,target\na,"b\nc,d\n', "line 2 has a quote that is not closed"),
    ("t.csv", 'source,target\na,"b\nc,"d"\n', "line 2 has a quote that is not closed"),
    ("t.csv", 'source,target\n"a,b\nc,d"\n', "line 2 has a quote .* runs over"),
    ("t.tsv", 'source\ttarget\n"a ""b"""\tc\n"d\te\n', "line 3 has a quote .* --quotes text"),
    ("t.tsv", 'source\ttarget\n5" disk\t"a\nb"\n', "pass --quotes text or --quotes markup"),
    ("t.csv", "My pairs,\nen,de\na,b", r"line 2 has more fields than the 1 named \['My pairs'\]"),
    ("t.csv", 'source\n"' + ("a" * 999 + "\n") * 1002, "line 2 has a quote .* field limit"),
    ("t.csv", "source\r" + "a" * 1_000_001, "line 2 has over 1,000,000"),
    ("t.txt", "source\ttarget\r\na\tb".encode("utf-16"), "save the file as UTF-8"),
    ("t.csv", "source\r\né\r\n".encode("cp1252"), "is not UTF-8"),
    ("t.csv", "source\ré\r".encode("mac-roman"), "is not UTF-8"),
    ("t.xlsx", b"PK", "is damaged, locked or not xlsx"),
    ("t.parquet", b"PAR1", "cannot be read"),
    ("t.parquet", b"version https://git-lfs", "not a parquet file"),
    ("t.csv", "source," + "".join(f"{n}," for n in range(2000)), "over 1,000 columns"),
    ("t.ods", b"PK", "save the table as xlsx or CSV"),
    ("t.jsonl", '{"source": "a"}\n{"source": ', "line 2 is not valid JSON"),
    ("t.jsonl", '["a", "b"]', "line 1 is not a JSON object"),
    ("t.jsonl", '{"source": "a"}\n{"text": "b"}', "line 2 has no column 'source', only 'text'"),
    ("t.jsonl", '{"source": "a", "source": "b"}', "two columns named 'source'"),
    ("t.jsonl", '{"source": ["a"]}', "line 1 has a list in 'source'"),
    ("t.jsonl", '{"source": "a", "target": [{}]}', "line 1 has an object in 'target'"),
    ("t.jsonl", '{"source": "\\ud83d"}', "half a character"),
    ("t.json", '[{"source": "\\ud83d is half"}]', "hex escape"),
    ("t.json", '[{"source": ' + "9" * 5000 + "}]", "item 1 has too large a number"),
    ("t.json", json.dumps([{"text": "a" * 999}] * 99), "item 1 has no column 'source'"),
    ("t.jsonl", "[" * 100_000, "too deep a nesting"),
    ("t.jsonl", json.dumps(dict.fromkeys(range(1001))), "over 1,000 columns"),
    ("t.json", '[{"source": "a"}, {"source": "a", "source": "b"}]', "item 2 has two columns"),
    ("t.json", '[{"source": "a"}, {"source": ', "is not valid JSON: .* truncated"),
    ("t.json", '[{}, {"source": "é"}]'.encode("cp1252"), "is not UTF-8"),
    ("t.json", codecs.BOM_UTF8 + b'[{"source": "' + b"a" * 1_100_000 + b'"}]', "item 1 has over"),
    ("t.json", "[" * 100_000 + "]" * 100_000, "too deep a nesting"),
    ("t.json", '[{"source": ' + "[" * 100_000 + "]" * 100_000 + "}]", "too deep a nesting"),
    ("t.json", '{"source": ["a", "b"], "target": ["c"]}', "their rows differ"),
    ("t.jsonl", '{"t": {"en": "a", "de": "b"}}', "no column 'source', only 't.en', 't.de'"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused_with_its_place(name, content, message):
    with pytest.raises(DorbError, match=message) as error:
        read(name, content)
    assert str(error.value).rindex(name) == 0


def test_a_long_field_is_read():
    assert pairs("t.csv", f"source,target\n{'a' * 900_000},b") == [("a" * 900_000, "b")]


def test_references_come_from_columns_lists_and_rows():
    content = (
        '{"q": "a  b", "r1": ["x", null, " "], "r2": "y"}\n'
        '{"q": 7, "r1": 1.50, "r2": NaN}\n'
        '{"q": " a\\tb", "r2": true}\n'
    )
    found = pairs("t.jsonl", content, source_column="Q", target_columns=["r1", " R2"])
    assert found == [("a  b", "x", "y", "true"), ("7", "1.50")]


def test_a_source_is_an_input_in_each_of_its_languages():
    found = read("t.csv", "source,target,Target_Lang\na,x,de\na,y,zh\na,z,de\n")
    assert [(e.lang, e.references) for e in found] == [("de", ["x", "z"]), ("zh", ["y"])]


def test_rows_of_one_source_lose_no_value_and_extras_keep_their_type(caplog):
    first, second = read("t.csv", ",source,target,Topic\n0,a,x,7\n1,b,y,\n2,a,z,7\n")
    assert first.extras == {
        "column 1": "0",
        "Topic": "7",
        "all_rows": [
            {"column 1": "0", "Topic": "7", "target": "x"},
            {"column 1": "2", "Topic": "7", "target": "z"},
        ],
    }
    assert (second.extras["Topic"], len(second.extras["all_rows"])) == ("", 1)
    assert "rows with one source differ in 'column 1':" in caplog.text


@pytest.mark.parametrize("form", ["{}\n{}", "[{}, {}]"])
def test_json_extras_keep_their_types_and_every_input_has_every_key(form):
    rows = '{"source": "a", "N": 0.5, "tags": {"x": [1, true]}}', '{"source": "b", "n": 2}'
    found = [(e.extras["N"], e.extras["tags"]) for e in read("t.json", form.format(*rows))]
    assert repr(found) == "[(0.5, {'x': [1, True]}), (2, None)]"


def test_only_test_files_may_lack_the_references_that_training_has(caplog):
    full, bare = write("full.csv", "source,target\na,b"), write("bare.csv", "source,note\nc,d")
    assert splits({"train": [full], "test": [bare]})["test"][0].references == []
    assert "bare.csv gives no references: its columns are 'source', 'note'" in caplog.text
    for paths in ({"train": [bare, full]}, {"train": [full], "valid": [bare]}):
        with pytest.raises(DorbError, match="has only 'source', 'note'"):
            splits(paths)


def test_inputs_that_training_drops_are_never_held_out():
    dropped = [f"{n}\nlong {n},{'a' * 20_001}\n" for n in range(24)] + ["many,a\n" * 1001]
    path = write("t.csv", "source,target\na,1\nb,2\n,3\n,4\n" + "".join(dropped))
    found = splits({"train": [path]}, shares={"valid": 0.9})
    assert [e.source for e in found["valid"]] in (["a"], ["b"])
    assert len(found["train"]) == 52


TEXTS = st.text(' \t\n,;|"aé\\\u2028', max_size=6).map(str.strip)
ROWS = st.lists(st.tuples(TEXTS.filter(bool), TEXTS.filter(bool), TEXTS), min_size=1, max_size=5)


def expected(rows):
    inputs = {}
    for source, target, _ in rows:
        inputs.setdefault(source if "\n" in source else tuple(source.split()), [source]).append(
            target
        )
    return list(map(tuple, inputs.values()))


@in_one_folder
@given(ROWS, st.sampled_from(["\n", "\r\n"]))
def test_what_the_standard_writers_write_reads_back(rows, end):
    table = [("source", "target", "note"), *rows]
    assert pairs("t.jsonl", as_json_lines(table)) == expected(rows)
    for delimiter in ",;|\t":
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
            content = as_csv(table, delimiter=delimiter, quoting=quoting, lineterminator=end)
            # Fields with both may line up so that the file is unquoted TSV too.
            is_in_doubt = any("\t" in text and "\n" in text for row in rows for text in row)
            quotes = "markup" if is_in_doubt else None
            assert pairs("t.csv", content, quotes=quotes) == expected(rows)


WORDS = st.text('",a ', min_size=1, max_size=4).filter(str.strip)


@in_one_folder
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5))
def test_unquoted_tsv_never_loses_a_row_silently(rows):
    content = "source\ttarget\tid\n" + "".join(f"{a}\t{b}\t{n}\n" for n, (a, b) in enumerate(rows))
    try:
        found = [row["id"] for e in read("t.tsv", content) for row in e.extras["all_rows"]]
    except DorbError as error:
        found = "--quotes text" in str(error)
    assert found is True or sorted(map(int, found)) == list(range(len(rows)))


SHARES = st.none() | st.floats(0.001, 0.49)


@in_one_folder
@given(st.lists(st.integers(0, 40), max_size=60), SHARES, SHARES, st.integers())
def test_a_split_is_a_partition_that_ignores_order_and_format(numbers, valid, test, seed):
    rows = [(f"s{' ' * (1 + i % 2)}{n}", f"t{i}") for i, n in enumerate([0, 1, 2, *numbers])]
    header = [("source", "target")]
    shuffled = random.Random(0).sample(rows, len(rows))
    files = (
        write("t.csv", as_csv(header + rows)),
        write("t.jsonl", as_json_lines(header + shuffled)),
    )
    first, second = (
        {
            split: sorted((e.source.split(), sorted(e.references)) for e in examples)
            for split, examples in splits(
                {"train": [path]}, shares={"valid": valid, "test": test}, seed=seed
            ).items()
        }
        for path in files
    )
    assert first == second
    assert all(first[split] for split in ("train", "valid", "test"))
    inputs = [item for items in first.values() for item in items]
    assert len(inputs) == len({0, 1, 2, *numbers})
    assert sorted(t for _, texts in inputs for t in texts) == sorted(t for _, t in rows)
    assert abs(len(first["test"]) - (test or 0.1) * len(inputs)) <= 1


@pytest.mark.parametrize("seed", [1, 2])
def test_the_split_follows_the_hashes_of_the_seed_and_the_sources(seed):
    sources = [f"Text {n}" for n in range(30)]
    path = write("t.csv", "source,target\n" + "".join(f"{source},x\n" for source in sources))
    found = splits({"train": [path]}, shares={"valid": None, "test": None}, seed=seed)
    ranked = sorted(
        sources, key=lambda source: hashlib.sha256(f"{seed} {source}".encode()).digest()
    )
    for split, wanted in (("test", ranked[:3]), ("valid", ranked[3:6]), ("train", ranked[6:])):
        assert [e.source for e in found[split]] == sorted(wanted, key=sources.index)


def test_sources_that_differ_only_in_form_share_a_split_and_stay_inputs():
    forms = ("café {}", "CAFÉ {}", "cafe\u0301 {}", "café\n{}", "café\n  {}")
    rows = [(form.format(n), "x") for form in forms for n in range(20)]
    path = write("t.csv", as_csv([("source", "target"), *rows]))
    found = splits({"train": [path]}, shares={"valid": None, "test": None})
    numbers = {split: [e.source.split()[-1] for e in found[split]] for split in found}
    assert [len(held) for held in numbers.values()] == [80, 10, 10]
    assert [len(set(held)) for held in numbers.values()] == [16, 2, 2]


def test_sources_of_a_given_split_are_not_held_out_again():
    train = write("train.csv", "source,target\n" + "".join(f"s{n},x\n" for n in range(20)))
    test = write("test.csv", "source,target\n" + "".join(f"S{n},x\n" for n in range(2, 20)))
    found = splits({"train": [train], "test": [test]}, shares={"valid": None})
    assert [e.source for e in found["valid"]] == ["s0", "s1"]


def test_a_large_table_is_not_held_in_memory_and_its_default_share_is_capped(monkeypatch):
    monkeypatch.setattr("dorb_fairseq.corpora.table._MOST_HELD_OUT", 20)
    path = write("t.csv", "source\n" + "".join(f"{n} {'a' * 10_000}\n" for n in range(2000)))
    tracemalloc.start()
    try:
        with open_table({"train": [path]}, Columns(None, None, Layout()), {"valid": None}) as table:
            sizes = [sum(1 for _ in examples) for examples in table.splits.values()]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes == [1980, 20]
    assert peak < path.stat().st_size / 5
