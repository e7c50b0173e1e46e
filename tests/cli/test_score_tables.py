"""Tables as outputs and references, encodings, and line breaks."""

import csv
import io
import json
import lzma
import re
from pathlib import Path

import openpyxl
import pyarrow
import pytest
import sacrebleu
from pyarrow import ipc, parquet

from dorb_fairseq.cli import main

SOURCES = ["the boy eats", "a dog runs", "it rains", "she says so"]
OUTPUTS = ["Der Junge ißt, glaube ich", "", "Es regnet heute sehr", 'Sie sagt "ja" dazu']
FIRST = ["Der Junge ißt, denke ich", "Ein Hund läuft", "Es regnet sehr", 'Sie sagt "nein" dazu']
SECOND = ["Der Bub ißt, glaube ich", "Da läuft ein Hund", "Heute regnet es", "Sie sagt es"]
ONE = sacrebleu.corpus_chrf(OUTPUTS, [FIRST]).score
TWO = sacrebleu.corpus_chrf(OUTPUTS, [FIRST, SECOND]).score
IDS = [0, 1, 2, 3]
BOTH = list(map(list, zip(FIRST, SECOND, strict=True)))


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def records(order=None, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [rows[index] for index in order] if order else rows


def jsonl(order=None, **columns):
    return lines(map(json.dumps, records(order, **columns)))


def grid(order=None, separator=",", has_header=True, **columns):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), delimiter=separator)
    if has_header:
        writer.writeheader()
    writer.writerows(records(order, **columns))
    return text.getvalue()


def workbook(**columns):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [columns, *zip(*columns.values(), strict=True)]:
        book.active.append([cell or None for cell in row])
    book.save(file)
    return file.getvalue()


def as_parquet(**columns):
    parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


def chats(answers):
    turns = zip(SOURCES, answers, strict=True)
    return [records(role=["system", "user", "assistant"], content=["Hi", *x]) for x in turns]


BY_QUESTION = jsonl(q=SOURCES, ref=FIRST)
NUMBERED = lines(f"{index}\t{text}" for index, text in enumerate(OUTPUTS))
SHUFFLE = [2, 0, 3, 1]


@pytest.fixture
def chrf(tmp_path, monkeypatch, capsys):
    """Scores the files `hyp*` against the files `ref*`. Gives the score, or the refusal."""
    monkeypatch.chdir(tmp_path)

    def run(flags="", **files):
        arguments = ["score", "--json", "--metrics", "chrf", *flags.split()]
        for side, texts in (("hyp", OUTPUTS), ("ref", FIRST)):
            own = {name: x for name, x in files.items() if name.startswith(side)}
            for name, content in (own or {side: lines(texts)}).items():
                if content is not None:
                    path = Path(name.replace("_", "."))
                    path.write_bytes(content if isinstance(content, bytes) else content.encode())
                    arguments += [f"--{side}", str(path)]
        capsys.readouterr()
        status, (out, err) = main(arguments), capsys.readouterr()
        return err if status else pytest.approx(json.loads(out)["chrf"]["score"])

    return run


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ("", {"hyp_jsonl": jsonl(prediction=OUTPUTS), "ref_jsonl": jsonl(a=IDS, Target=FIRST)}),
        ("--hyp-column mine", {"hyp_txt": jsonl(mine=[text or None for text in OUTPUTS], id=IDS)}),
        ("", {"hyp_json": json.dumps(records(output=OUTPUTS, image_id=IDS, caption=FIRST))}),
        ("", {"hyp_json": json.dumps({"predictions": OUTPUTS, "references": FIRST}), "ref": None}),
        (
            "",
            {"hyp_json": json.dumps(OUTPUTS, indent=1), "ref_jsonl": lines(map(json.dumps, FIRST))},
        ),
        ("", {"hyp_csv": grid(hypothesis=OUTPUTS), "ref_tsv": grid(None, "\t", ref=FIRST)}),
        (
            "--hyp-column mine --ref-column de",
            {"hyp": grid(mine=OUTPUTS), "ref": lines(["de", *FIRST])},
        ),
        ("--columns text", {"hyp_csv": grid(has_header=False, text=OUTPUTS)}),
        ("", {"hyp_csv": "Run 3\n" + grid(None, ";", id=IDS, output=OUTPUTS)}),
        (
            "",
            {"hyp_xlsx": workbook(src=SOURCES, hyp=OUTPUTS), "ref_parquet": as_parquet(ref=FIRST)},
        ),
        ("", {"hyp_csv": grid(source=SOURCES, target=FIRST, prediction=OUTPUTS), "ref": None}),
        ("", {"ref": lines(FIRST).replace(" Hund", "\tHund")}),
        ("--plain", {"hyp_tsv": lines(OUTPUTS), "ref_csv": grid(id=IDS, ref=FIRST)}),
        ("--plain", {"hyp": lines(text.replace(" ", "\t") for text in OUTPUTS)}),
        ("--columns id,text", {"hyp": NUMBERED, "ref_csv": grid(SHUFFLE, id=IDS, ref=FIRST)}),
        ("--ref-column t.de", {"ref_jsonl": jsonl(t=records(en=SOURCES, de=FIRST))}),
        ("--hyp-column B --ref-column a", {"hyp_csv": grid(a=FIRST, b=OUTPUTS), "ref": None}),
        # Rows in another order
        ("", {"hyp": jsonl(SHUFFLE, id=IDS, pred=OUTPUTS), "ref_csv": grid(id=IDS, ref=FIRST)}),
        (
            "",
            {
                "hyp_csv": grid(id=IDS, src=SOURCES[::-1], pred=OUTPUTS[::-1]),
                "ref_csv": grid(id=IDS, source=SOURCES, ref=FIRST),
            },
        ),
        (
            "--source-column en",
            {"hyp": jsonl(SHUFFLE, en=SOURCES, hyp=OUTPUTS), "ref": jsonl(src=SOURCES, ref=FIRST)},
        ),
        (
            "--hyp-column messages --ref-column messages",
            {"hyp": jsonl(SHUFFLE, messages=chats(OUTPUTS)), "ref": jsonl(messages=chats(FIRST))},
        ),
        ("--id-column q", {"hyp": jsonl(SHUFFLE, q=SOURCES, hyp=OUTPUTS), "ref": BY_QUESTION}),
        (
            "",
            {
                "hyp": jsonl(input=[f"translate: {text}" for text in SOURCES], output=OUTPUTS),
                "ref": jsonl(source=SOURCES, target=FIRST),
            },
        ),
        # Encodings
        ("--encoding cp1252", {"ref": lines(FIRST).encode("cp1252")}),
        ("--hyp-encoding utf-16", {"hyp_csv": grid(id=IDS, output=OUTPUTS).encode("utf-16")}),
        (
            "--encoding cp1252",
            {"hyp_csv": grid(ref=FIRST, hyp=OUTPUTS).encode("cp1252"), "ref": None},
        ),
    ],
)
def test_forms_of_one_reference(chrf, flags, files):
    assert chrf(flags, **files) == ONE


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ("", {"ref_jsonl": jsonl(references=BOTH)}),
        ("", {"ref_json": json.dumps(BOTH)}),
        ("", {"ref_csv": grid(ref=FIRST, ref_2=SECOND, ref_3=[""] * 4)}),
        ("--ref-column a b", {"ref_csv": grid(a=FIRST, b=SECOND)}),
        ("", {"ref_csv": grid(source=SOURCES * 2, target=FIRST + SECOND)}),
        ("--ref-column caption", {"ref_csv": grid(image_id=IDS * 2, caption=FIRST + SECOND)}),
        ("", {"ref": lines(FIRST), "ref_csv": grid(ref=SECOND)}),
        ("", {"ref_csv": grid(id=IDS, ref=FIRST), "ref": jsonl(SHUFFLE, id=IDS, ref=SECOND)}),
    ],
)
def test_forms_of_two_references(chrf, flags, files):
    assert chrf(flags, **files) == TWO


def test_an_output_for_each_row_is_scored_against_that_row(chrf):
    table = grid(source=SOURCES * 2, target=FIRST + SECOND)
    expected = sacrebleu.corpus_chrf(OUTPUTS * 2, [FIRST + SECOND]).score
    assert chrf(hyp=lines(OUTPUTS * 2), ref_csv=table) == expected


def test_ids_tell_equal_sources_apart(chrf):
    hyp = jsonl(SHUFFLE, id=IDS, source="aaab", pred=OUTPUTS)
    assert chrf(hyp=hyp, ref=jsonl(id=IDS, source="aaab", ref=FIRST)) == ONE


def test_a_split_saved_by_datasets(chrf):
    Path("saved/test").mkdir(parents=True)
    Path("saved/dataset_dict.json").write_text('{"splits": ["test"]}')
    Path("saved/test/state.json").write_text('{"_data_files": [{"filename": "a.arrow"}]}')
    table = pyarrow.table({"source": SOURCES, "references": BOTH})
    with ipc.new_stream("saved/test/a.arrow", table.schema) as writer:
        writer.write_table(table)
    assert chrf("--ref saved/test", ref=None) == TWO
    assert "give one, such as saved/test" in chrf("--ref saved", ref=None)


@pytest.mark.parametrize(
    ("flags", "files", "message"),
    [
        ("", {"hyp": NUMBERED}, "--hyp-column; without a header.*--columns"),
        ("", {"hyp": grid(has_header=False, id=IDS, text=OUTPUTS)}, "is a table"),
        ("", {"hyp_csv": lines(FIRST), "ref_csv": lines(FIRST)}, "hyp.csv"),
        ("", {"hyp": lines(map(repr, records(a=OUTPUTS)))}, "Python's dicts"),
        ("", {"hyp": lines(map(json.dumps, OUTPUTS))}, "quoted as CSV or JSON.*--plain"),
        ("", {"hyp": grid(has_header=False, text=OUTPUTS)}, "quoted as CSV"),
        ("", {"hyp": lines(f"{n}, {text}" for n, text in enumerate(FIRST))}, "--plain"),
        ("", {"hyp": lines(["output", *FIRST[:3], ""])}, "seems to be a header"),
        ("", {"hyp": lines(["output", *FIRST]), "ref": lines(["ref", *FIRST])}, "a header"),
        ("", {"hyp_csv": grid(source=SOURCES, target=FIRST)}, "choose with --hyp-column"),
        ("", {"ref": jsonl(id=IDS, question=SOURCES)}, "choose with --ref-column"),
        ("--columns source,text", {}, "--columns is for a table"),
        ("--hyp-column c", {"hyp": jsonl(c=[x[:2] for x in chats(FIRST)])}, "without an answer"),
        ("", {"hyp": jsonl(output=FIRST, prediction=OUTPUTS)}, "'output', 'prediction': choose"),
        ("", {"ref_csv": grid(a=FIRST, b=SECOND)}, "'a', 'b': choose with --ref-column"),
        ("", {"ref_csv": grid(mr=SOURCES)}, "--ref-column"),
        ("", {"ref_csv": grid(references=BOTH)}, "lists written as text"),
        ("", {"hyp": jsonl(prediction=BOTH)}, "line 1 has 2 outputs"),
        ("", {"hyp": jsonl(prediction=OUTPUTS[:3]) + '{"id": 3}'}, "line 4 has no column"),
        ("", {"hyp": jsonl(prediction=OUTPUTS[:3])}, "3 rows, but there are references for 4"),
        ("--hyp-column mine", {"hyp": jsonl(prediction=OUTPUTS)}, "columns 'prediction'"),
        ("--columns id,source,text", {"hyp": NUMBERED}, "holds nothing"),
        ("", {"hyp_csv": "Run 3\n" + grid(output=FIRST[:3])}, "--columns text"),
        ("", {"hyp_xlsx": workbook(output=OUTPUTS)}, "with an id or a source if its output"),
        ("", {"hyp_csv": "id,output\n0,a\n\n1,b\n2,c\n"}, "has 3 rows"),
        # A column is never scored against itself.
        ("", {"ref": None}, "give the references"),
        ("", {"hyp": jsonl(id=IDS, prediction=OUTPUTS), "ref": None}, "--ref-column"),
        ("", {"hyp": jsonl(source=SOURCES, target=FIRST), "ref": None}, "--hyp-column"),
        ("--ref-column output", {"hyp": jsonl(output=FIRST, a=OUTPUTS), "ref": None}, "--hyp-col"),
        ("", {"hyp_json": json.dumps(OUTPUTS), "ref": None}, "--hyp-column"),
        # Rows that cannot be lined up
        (
            "",
            {"hyp": jsonl(SHUFFLE, id=SOURCES, hyp=OUTPUTS), "ref": BY_QUESTION},
            "'id' in another",
        ),
        (
            "",
            {"hyp": jsonl(SHUFFLE, q=SOURCES, hyp=OUTPUTS), "ref": jsonl(src=SOURCES, ref=FIRST)},
            "'q' in another order",
        ),
        (
            "",
            {"hyp": jsonl(SHUFFLE, q=SOURCES, hyp=OUTPUTS), "ref": BY_QUESTION},
            "'q' in another order",
        ),
        ("", {"hyp": jsonl(SHUFFLE, id=IDS, pred=OUTPUTS)}, "not in the order of their numbers"),
        ("", {"hyp": jsonl(SHUFFLE, pred=OUTPUTS, ref=FIRST)}, "is of other inputs"),
        (
            "",
            {"hyp": jsonl(id=[1, 2, 3, 4], pred=OUTPUTS), "ref": jsonl(id=IDS, ref=FIRST)},
            "more rows with the id '4'",
        ),
        (
            "",
            {
                "hyp": jsonl(source=[*SOURCES[:3], "nobody went home that night"], pred=OUTPUTS),
                "ref": jsonl(source=SOURCES, ref=FIRST),
            },
            "the source 'nobody",
        ),
        (
            "",
            {
                "ref": jsonl(source=SOURCES, ref=FIRST),
                "ref_csv": grid(SHUFFLE, source=[f"say: {x}" for x in SOURCES], ref=SECOND),
            },
            "ref.csv is of other inputs",
        ),
        (
            "",
            {"hyp": lines(FIRST[:3]), "ref_csv": grid(source=SOURCES * 2, ref=FIRST + SECOND)},
            "8 rows for 4 inputs, and there are 3 outputs",
        ),
        (
            "",
            {"hyp": lines([*FIRST[:3], ""]), "ref": jsonl(source=[*"aabc"], ref=FIRST)},
            "3 outputs and blank lines",
        ),
        ("--encoding cp1252", {"hyp": lines(OUTPUTS).encode("cp1252")}, "pass --hyp-encoding"),
    ],
)
def test_doubtful_files_are_refused(chrf, flags, files, message):
    assert re.search(message, chrf(flags, **files))


@pytest.mark.parametrize(
    "texts",
    [
        ["1, 2 and 3", "2, 3 and 4", "3, 4 and 5"],
        ["1990, he left", "1991, she came", "1,000 stayed"],
        ['"Hi," she said, "go"', '"No, thanks."', '"Well."'],
        ["SELECT a,b FROM t", "SELECT c,d FROM u"],
        ["parsing;neural networks", "grammar;syntax", "input;speech"],
        ["Check the input, output, and error", "Yes, do"],
        ["output", "a longer one", "and another"],
        ["\treturn a", "\treturn b", "x = {'a': 1}"],
        ["a\tb", "c\td", "no tab"],
    ],
)
def test_plain_lines_are_not_taken_for_a_table(chrf, texts):
    references = [f"{text} too" for text in texts]
    expected = sacrebleu.corpus_chrf(texts, [references]).score
    assert chrf(hyp=lines(texts), ref=lines(references)) == expected


def test_a_column_quoted_for_its_commas_is_not_plain_lines(chrf):
    texts = ["Yes, it is", "No"] * 10
    assert "quoted as CSV" in chrf(hyp=grid(has_header=False, text=texts), ref=lines(texts))


def test_coco_results_may_carry_their_references(chrf):
    results = records([2, 0], image_id=IDS, caption=OUTPUTS, gold=FIRST)
    annotations = {"annotations": records(image_id=IDS, caption=FIRST)}
    expected = sacrebleu.corpus_chrf(OUTPUTS[::2], [FIRST[::2]]).score
    assert chrf(hyp_json=json.dumps(results), ref_json=json.dumps(annotations)) == expected


def test_coco_files_take_the_encoding(chrf):
    results = records(image_id=IDS, caption=OUTPUTS)
    annotations = {"annotations": records(SHUFFLE, image_id=IDS, caption=FIRST)}
    hyp, ref = (json.dumps(x, ensure_ascii=False).encode("cp1252") for x in (results, annotations))
    assert chrf("--encoding cp1252 --hyp-encoding cp1252", hyp_json=hyp, ref_json=ref) == ONE


def test_line_breaks_come_back_from_logs_and_lines(chrf):
    text = jsonl(output=["if a:\n\tb ␊"])
    gold = text.replace("output", "gold")
    line = "if a:␊␉b ␛␊\n"
    assert chrf(hyp=f"D-0\t-0.1\t{line}", ref=gold) == 100
    assert chrf(hyp=line, ref=gold) == 100
    assert chrf(hyp=text, ref=line) == 100


def test_real_text_may_hold_the_marks_of_pieces(chrf):
    texts = [*FIRST, "the bars ▁▃▅ rise", "the byte <0x0A>"]
    assert chrf(hyp=lines(texts), ref=lines(texts)) == 100


def test_a_sources_rows_are_pooled_within_each_language(chrf):
    ref = jsonl(source="aaa", target=["gut", "很好", "fein"], target_lang=["de", "zh", "de"])
    assert chrf(hyp=lines(["fein", "很好"]), ref=ref) == 100


@pytest.mark.slow
def test_e2e_as_published(chrf, shared):
    path = shared / "data/e2e/testset_w_refs.csv.xz"
    references = {}
    with lzma.open(path, "rt", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            references.setdefault(row["mr"], []).append(row["ref"])
    streams = [[(own + [None] * 45)[n] for own in references.values()] for n in range(45)]
    expected = sacrebleu.corpus_chrf(list(references), streams).score
    assert chrf(f"--ref {path}", hyp=lines(references), ref=None) == expected
