import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dorb_fairseq
from dorb_fairseq.cli import main

REFERENCES = "the boy eats an apple\na dog runs\nit rains\n"
OUTPUTS = "the boy eats\n\nit rains\n"
ROUGE = 100 * (0.75 + 0 + 1) / 3
LOG = """\
2024-01-01 10:00:00 | INFO | fairseq_cli.generate | loading model(s) from a.pt
S-2\tes regnet
H-2\t-0.1\t▁it ▁rains
D-2\t-0.1\tit rains
P-2\t-0.1
D-2\t-0.9\tthe second best
P-2\t-0.9
D-1\t-3.0\t
P-1\t-3.0
a warning in between
D-0\t-0.2\tthe boy eats
P-0\t-0.2
Generate test with beam=2: BLEU4 = 1.00
"""
CAPTIONS = {30: "the boy eats an apple", 4: "a dog runs", 100: "it rains", 7: "not scored"}
ANNOTATIONS = json.dumps(
    {
        "images": [{"id": image} for image in CAPTIONS],
        "annotations": [{"image_id": image, "caption": text} for image, text in CAPTIONS.items()],
    }
)
WEBNLG = "<benchmark><entries>{}</entries></benchmark>".format(
    "".join(
        f'<entry category="{category}"><modifiedtripleset><mtriple>a | b | {category}</mtriple>'
        f"</modifiedtripleset><lex>Nothing alike</lex><lex>{text}</lex></entry>"
        for category, text in zip(["Food", "Artist", "City"], REFERENCES.splitlines(), strict=True)
    )
)


def results(*pairs):
    return json.dumps([{"image_id": image, "caption": text} for image, text in pairs])


@pytest.fixture
def dorb(tmp_path, monkeypatch, capsys):
    """Writes files, with `_` in their names as a point, and runs `dorb score`."""
    monkeypatch.chdir(tmp_path)

    def run(flags="--hyp hyp --ref ref --metrics rouge_l", status=0, **files):
        for name, content in {"hyp": OUTPUTS, "ref": REFERENCES, **files}.items():
            data = content if isinstance(content, bytes) else content.encode()
            Path(name.replace("_", ".")).write_bytes(data)
        capsys.readouterr()
        assert main(["score", "--json", *flags.split()]) == status
        out, err = capsys.readouterr()
        if status:
            assert (out, err.count("\n")) == ("", 1)
            return err
        return {name: entry["score"] for name, entry in json.loads(out).items()}

    return run


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"hyp": OUTPUTS.rstrip(), "ref": f"{REFERENCES}\n \n"},
        {"hyp": "\ufeff" + OUTPUTS.replace("\n", " \r\n"), "ref": f"\ufeff{REFERENCES}"},
        {"hyp": "the boy eats\nno\nit rains\n\n"},
        {"hyp": OUTPUTS.replace("boy ", "boy\x85")},
        {"hyp": LOG},
        {"hyp": LOG.replace("D-0", "\ufeffD-0"), "ref": REFERENCES.replace("\ni", "\n\ufeffi")},
        {"hyp": "\ufeff" + LOG.replace("\t\n", "\n").replace("\n", "\r\n")},
        {"hyp": "".join(line for line in LOG.splitlines(True) if line.startswith("D-"))},
    ],
)
def test_forms_of_the_same_outputs(dorb, files):
    assert dorb(**files) == pytest.approx({"rouge_l": ROUGE})


def test_a_blank_reference_is_absent_not_empty(dorb):
    # As an empty reference it would be the closest in length, and lift the brevity penalty.
    files = {"hyp": "a\n", "ref": "a b c\n", "other_gz": gzip.compress(b"\n")}
    scores = dorb("--hyp hyp --ref other.gz ref --metrics bleu_1", **files)
    assert scores == pytest.approx({"bleu_1": 13.5335283})


def test_coco_results_find_their_images(dorb, caplog):
    outputs = results((100.0, "it rains"), ("4", ""), (30, "the boy eats"))
    flags = "--hyp hyp.JSON --ref ref.json --metrics rouge_l"
    scores = dorb(flags, hyp_JSON=f"\ufeff{outputs}", ref_json=ANNOTATIONS)
    assert scores == pytest.approx({"rouge_l": ROUGE})
    assert "3 of 4 images" in caplog.text


def test_coco_results_in_order_go_with_lines(dorb):
    outputs = results((9, "the boy eats"), (10, ""), (11, "it rains"))
    scores = dorb("--hyp hyp.json --ref ref --metrics rouge_l", hyp_json=outputs)
    assert scores == pytest.approx({"rouge_l": ROUGE})


def test_webnlg_from_xml_or_a_prepared_folder(dorb):
    flags = "--hyp hyp --metrics rouge_l --protocol WebNLG2017"
    expected = pytest.approx({"rouge_l": ROUGE, "rouge_l_seen": 87.5, "rouge_l_unseen": 0})
    assert dorb(f"{flags} --ref a.xml", a_xml=WEBNLG) == expected
    assert main(["prepare", "webnlg", "--train", "a.xml", "--valid", "a.xml", "--out", "d"]) == 0
    assert dorb(f"{flags} --data d --split valid") == expected
    assert "no split 'test'" in dorb(f"{flags} --data d --split test", status=1)


def test_a_user_s_function_keeps_its_scale(dorb):
    code = "def size(hypotheses, examples): return [len(h) for h in hypotheses]"
    assert dorb("--hyp hyp --ref ref --metrics own.py:size", own_py=code) == {"size": 20 / 3}


@pytest.mark.slow
def test_doubtful_scores_come_with_a_warning(dorb, caplog):
    dorb()
    assert not caplog.messages
    dorb("--hyp hyp --ref ref --metrics rouge_lsum", hyp="a .\nb .\nc ?\n")
    assert "the outputs look tokenised" in caplog.text
    assert "each output as one sentence" in caplog.text


def test_chinese_needs_its_language(dorb):
    files = {"hyp": "男孩吃饭\n", "ref": "女孩吃饭\n"}
    assert "pass --lang" in dorb("--hyp hyp --ref ref --metrics bleu", status=1, **files)
    assert dorb("--hyp hyp --ref ref --metrics bleu_1 --lang zh", **files) == {"bleu_1": 75}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"hyp": "a\nb\n"}, "hyp has 2 lines, but there are references for 3 inputs"),
        ({"hyp": "a\nb\nc\nd\n"}, "hyp has 4 lines"),
        ({"hyp": ""}, "hyp has 0 lines"),
        ({"hyp": "\na\nb\n\n"}, "line 1 is blank"),
        ({"hyp": OUTPUTS.encode("utf-16")}, "save the file as UTF-8"),
        ({"hyp": "a\rb\rc\n", "ref": "a\rb\rc\n"}, "CR alone"),
        ({"hyp": LOG.replace("-1\t", "-2\t")}, "partial log, or of another split: it lacks 1 of"),
        ({"hyp": LOG[: LOG.index("a warning")]}, "such as D-0"),
        ({"hyp": LOG[: LOG.index(" eats")]}, "such as D-0"),
        ({"hyp": LOG[: LOG.index("S-2")]}, "without D- lines"),
        ({"hyp": LOG.replace("D-", "H-")}, "without D- lines"),
        ({"hyp": LOG.replace("-1\t", "-3\t")}, "D-3, but there are references for only 3"),
        ({"hyp": LOG + LOG}, "line 17 repeats D-2"),
        ({"hyp": LOG.replace("\tit rains", "\t▁it ▁rain s")}, "subword pieces.*--post-process"),
        ({"hyp": LOG.replace("rains", "rain@@ s")}, "subword pieces"),
        ({"hyp": "464 2933\n64 3290\n270 29424\n"}, "GPT-2"),
        ({"ref": "a\nb@@ c\nd\n"}, "references hold subword pieces"),
        ({"ref": "a\n\nc\n"}, "line 2 is blank in ref"),
        ({"ref": "\n"}, "ref has no references"),
        ({"ref": LOG}, "not a file of references"),
    ],
)
def test_bad_files(dorb, files, message):
    assert re.search(message, dorb(status=1, **files))


@pytest.mark.parametrize(
    ("outputs", "references", "message"),
    [
        (results((4, "a"), (4, "b")), "ref.json", "2 captions for image 4"),
        (results((5, "a")), "ref.json", "image 5, for which there is no reference"),
        (results((4, None)), "ref.json", "entry 1 needs"),
        (results((4, "a"))[:-1], "ref.json", "not valid JSON"),
        ('[{"caption": "é"}]'.encode("cp1252"), "ref.json", "save the file as UTF-8"),
        (ANNOTATIONS, "ref.json", "must list objects"),
        (results((4, "a")), "hyp.json", "not a COCO annotation file"),
        (results((4, "a")), "ref.json ref", "the only --ref"),
        (results((4, "a")), "ref", "1 captions for 3 inputs"),
        (results((2, "a"), (1, "b"), (3, "c")), "ref", "not in order of image id"),
    ],
)
def test_bad_coco_files(dorb, outputs, references, message):
    flags = f"--hyp hyp.json --ref {references} --metrics bleu"
    assert message in dorb(flags, status=1, hyp_json=outputs, ref_json=ANNOTATIONS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ref ref --metrics blue", "unknown metric 'blue' (did you mean bleu?)"),
        ("--ref ref", "name a --protocol, or --metrics"),
        ("--ref ref --protocol webnlg", "did you mean webnlg2017?"),
        ("--ref ref --protocol coco --lang de", "coco is for English"),
        ("--ref ref --protocol coco --metrics bleu:lowercase=true", "coco fixes how bleu"),
        ("--ref ref --metrics bleu,BLEU", "two metrics are called bleu"),
        ("--ref ref short --metrics bleu", "ref has 3, short has 1"),
        ("--ref absent --metrics bleu", "absent: No such file"),
        ("--data . --metrics bleu", "--data and --split go together"),
    ],
)
def test_bad_flags(dorb, flags, message):
    assert message in dorb(f"--hyp hyp {flags}", status=1, short="a\n")


@pytest.mark.slow
def test_the_table_needs_neither_torch_nor_fairseq(tmp_path):
    (tmp_path / "text").write_text(REFERENCES)
    script = (
        "import sys; from dorb_fairseq.cli import main\n"
        "main('score --hyp text --ref text --metrics chrf'.split())\n"
        "assert not {'torch', 'fairseq'} & set(sys.modules)"
    )
    table = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert re.search(r"^chrf +100.00 +protocol:none\|inputs:3\|nrefs:1\|", table, re.MULTILINE)


def test_a_log_cut_down_to_ids_and_text_scores_the_same(dorb):
    assert dorb(hyp="D-2\tit rains\nD-1\t\nD-0\tthe boy eats\n")["rouge_l"] == pytest.approx(ROUGE)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"hyp": "-0.2\tthe boy eats\n-3.0\t\n-0.1\tit rains\n"}, "model scores"),
        ({"ref": '<doc>\n<seg id="1">it rains</seg>\n</doc>\n'}, "WMT SGML"),
    ],
)
def test_what_is_not_text_is_not_scored_as_text(dorb, files, cause):
    assert cause in dorb(status=1, **files)


def test_outputs_may_cover_one_part_of_webnlg(dorb):
    flags = "--hyp hyp --ref test.xml --protocol webnlg2017 --metrics rouge_l"
    files = {"hyp": "the boy eats\nit rains\n", "test_xml": WEBNLG}
    assert "see --subset" in dorb(flags, status=1, **files)
    assert dorb(f"{flags} --subset seen", **files) == pytest.approx({"rouge_l_seen": 87.5})


@pytest.mark.slow
def test_cider_of_a_part_is_weighted_by_that_part(dorb):
    entry = WEBNLG[
        WEBNLG.index('<entry category="Artist"') : WEBNLG.index('<entry category="City"')
    ]
    files = {"test_xml": WEBNLG.replace(entry, entry + entry.replace("a dog", "the boy"))}
    flags = "--hyp hyp --ref test.xml --protocol webnlg2017 --metrics cider"
    whole = dorb(flags, hyp="the boy eats\na dog\nthe dog\nit rains\n", **files)
    part = dorb(f"{flags} --subset seen", hyp="the boy eats\nit rains\n", **files)
    assert whole["cider_seen"] == pytest.approx(part["cider_seen"])


def test_text_without_spaces_is_split_or_refused(dorb):
    chinese, thai = "一只猫在沙发上睡觉\n", "แมวนอนอยู่บนโซฟา\n"
    flags = "--hyp hyp --ref ref --metrics bleu"
    assert dorb(f"{flags} --lang zho_Hans", hyp=chinese, ref=chinese)["bleu"] == pytest.approx(100)
    assert "pass --lang th" in dorb(f"{flags} --lang zh", status=1, hyp=thai, ref=thai)
    assert dorb(f"{flags}:tokenize=char --lang th", hyp=thai, ref=thai)["bleu"] == pytest.approx(
        100
    )


def test_unknown_words_do_not_match_each_other(dorb):
    assert dorb(hyp="the <unk> sat down\n", ref="the <unk> sat down\n")["rouge_l"] == 75


@pytest.mark.parametrize(
    ("flags", "hyp", "ref"),
    [
        ("cnndm --metrics rouge_2", "It rains. We stay.", "<s> it rains . </s> <s> we stay . </s>"),
        (
            "squad --metrics bleu_4",
            "well, what is the city's name ?",
            "Well, what is the city's name?",
        ),
    ],
)
def test_protocols_see_through_differences_of_form(dorb, caplog, flags, hyp, ref):
    (score,) = dorb(f"--hyp hyp --ref ref --protocol {flags}", hyp=hyp, ref=ref).values()
    assert (score, caplog.text) == (pytest.approx(100), "")


@pytest.mark.parametrize(
    ("hyp", "ref", "warning"),
    [
        ("who is it?", "Who is it?", "the references have capitals and the outputs do not"),
        ("who is it?", "Who is it?", "qbleu finds names by their capitals, and the outputs"),
        ("Who is it?", "Who is it ?", "the references look tokenised"),
        ("It &apos;s far", "It's far", "the outputs hold Moses escapes"),
        ("Wer? [de_DE]", "Wer?", "the outputs hold language tags"),
        ("One.<n>Two.", "One. Two.", "count as words"),
    ],
)
def test_differences_of_form_are_warned_of(dorb, caplog, hyp, ref, warning):
    dorb("--hyp hyp --ref ref --metrics qbleu", hyp=hyp, ref=ref)
    assert warning in caplog.text


def test_image_ids_may_be_padded_as_in_file_names(dorb):
    files = {"hyp_json": results(("0030", "the boy eats")), "ref_json": ANNOTATIONS}
    assert dorb("--hyp hyp.json --ref ref.json --metrics rouge_l", **files)[
        "rouge_l"
    ] == pytest.approx(75)


def test_results_find_a_tables_inputs_only_by_ids_that_name_one(dorb):
    Path("t.csv").write_text("source,target,image_id\na,it rains,007\nb,x,8\nc,y,8\n")
    prepare = "prepare table --train t.csv --valid t.csv --out d --vocabulary words"
    assert main(prepare.split()) == 0
    flags = "--hyp hyp.json --data d --split valid --metrics rouge_l"
    assert dorb(flags, hyp_json=results((7, "it rains"))) == {"rouge_l": 100}
    assert "the id of 2 inputs" in dorb(flags, status=1, hyp_json=results((8, "x")))


def test_a_prepared_folder_brings_its_tasks_protocol(dorb):
    Path("a.jsonl").write_text('{"article": "Dogs ran.", "highlights": "Dogs running. It rains."}')
    prepare = "prepare cnndm --train a.jsonl --valid a.jsonl --out d --vocabulary words"
    assert main(prepare.split()) == 0
    scores = dorb("--hyp hyp --data d --split valid", hyp="It rains. Dog runs.")
    assert scores == pytest.approx({"rouge_1": 100, "rouge_2": 200 / 3, "rouge_lsum": 100})


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ("--ref ref --source src", {"src": "a B\n\n"}),
        ("--ref ref --source src.csv", {"src_csv": "id;Source\n1;a B\n"}),
        ("--ref ref --source src.csv --source-column hard", {"src_csv": "hard,x\na B,1\n"}),
        ("--ref ref.csv", {"ref_csv": "source,target\na B,a c\n"}),
    ],
)
def test_sari_reads_the_sources(dorb, flags, files):
    scores = dorb(f"--hyp hyp --metrics sari {flags}", hyp="a c d\n", ref="a c\n", **files)
    assert scores == {"sari": pytest.approx(100 * 13 / 36)}


def test_a_metric_of_the_sources_needs_no_references(dorb):
    flags = "--hyp hyp --source src --metrics length:relative=true:strict=true"
    assert dorb(flags, src="a b c\nd\ne\n") == {"length": pytest.approx(100 / 3)}
    table = "output\nc\nd e\n"
    assert dorb(f"{flags} --hyp hyp.csv", src="a\nb\n", hyp_csv=table) == {"length": 50}


def test_the_encoding_of_the_sources_is_not_that_of_the_outputs_table(dorb):
    files = {"src": "Café\n".encode("cp1252"), "hyp_csv": "output,target\nKöter,Köter\n"}
    flags = "--hyp hyp.csv --source src --encoding cp1252 --metrics chrf"
    assert dorb(flags, **files) == {"chrf": 100}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ref ref --metrics sari", "sari applies to none of the 3 inputs.* --source"),
        ("--ref ref --metrics terms", "no input has a term in the column 'terms'"),
        ("--ref ref --source src --metrics sari", "has 2 sources, but .* for 3 inputs"),
        ("--data x --split test --source src --metrics sari", "leave out --source"),
    ],
)
def test_missing_or_surplus_sources_are_refused(dorb, flags, message):
    assert re.search(message, dorb(f"--hyp hyp {flags}", status=1, src="a\nb\n"))


def test_prepare_and_score_from_python(tmp_path):
    (tmp_path / "pairs.csv").write_text(
        "source,target\n" + "".join(f"{x},a b\n" for x in range(20))
    )
    (tmp_path / "valid.csv").write_text("source,target\nx,y\n")
    files = {"train": tmp_path / "pairs.csv", "valid": tmp_path / "valid.csv"}
    data = dorb_fairseq.prepare(
        **files, test_share="auto", vocabulary="words", out=tmp_path / "data"
    )
    (tmp_path / "outputs.txt").write_text("a b\na c\n")
    metrics = ["rouge_1", lambda outputs, _: list(map(len, outputs)), lambda outputs, _: [1, 0]]
    scores = dorb_fairseq.score(
        hyp=tmp_path / "outputs.txt", data=data, split="test", metrics=metrics
    )
    assert scores == {"rouge_1": 75, "reward": 3, "reward_2": 0.5}
    with pytest.raises(dorb_fairseq.DorbError, match="unrecognized arguments: --metric-s"):
        dorb_fairseq.score(hyp="outputs.txt", metric_s="bleu")
