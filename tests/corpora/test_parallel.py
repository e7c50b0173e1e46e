import os
from pathlib import Path

import pytest

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.parallel import read_parallel
from dorb_fairseq.errors import DorbError


@pytest.fixture
def read(tmp_path):
    """Writes the files, and reads them (or those named) as (source, references) or drops."""

    def read(files, names=None):
        for name, content in files.items():
            (tmp_path / name).write_text(content, encoding="utf-8")
        examples = read_parallel([tmp_path / name for name in names or files], "en", "de")
        return [e if isinstance(e, Dropped) else (e.source, e.references) for e in examples]

    return read


def sgml(*documents):
    """Each document is its id and then its segments."""
    return "".join(
        f'<DOC sysid="x" docid="{name}">\n<p>\n'
        + "".join(f'<seg id="{i}"> {text} </seg>\n' for i, text in enumerate(texts, 1))
        + "</p>\n</DOC>\n"
        for name, *texts in documents
    )


def side(tag, lang, **segments):
    texts = "".join(f'<seg id="{name[1:]}">{text}</seg>' for name, text in segments.items())
    return f'<{tag} lang="{lang}"><p>{texts}</p></{tag}>'


def dataset(*documents):
    docs = "\n".join(f"<doc>{document}</doc>" for document in documents)
    return f"<dataset><collection>\n{docs}\n</collection></dataset>"


def test_blank_rows_keep_their_place_except_at_the_end(read):
    files = {"a.en": " one \n\n\nfour\nfive\n\n\n", "a.de": "eins\n\ndrei\n\nfünf &amp;\n"}
    assert read(files) == [
        ("one", ["eins"]),
        ("", []),
        ("", ["drei"]),
        ("four", []),
        ("five", ["fünf &amp;"]),
    ]


def test_pairs_follow_each_other_and_a_repeated_source_adds_references(read):
    files = {"a.en": "a\nb", "a1": "A\nB", "a2": "\nBB", "c.en": "c", "c.de": "C"}
    names = ["a.en", "a1", "a.en", "a2", "c.en", "c.de"]
    assert read(files, names) == [("a", ["A"]), ("b", ["B", "BB"]), ("c", ["C"])]


def test_names_that_tell_the_languages_settle_the_order(read, caplog):
    files = {"a.de": "eins", "a.en": "one", "b.en": "two", "b.de": "zwei"}
    assert read(files) == [("one", ["eins"]), ("two", ["zwei"])]
    assert not caplog.messages


@pytest.fixture
def pairing(tmp_path, monkeypatch):
    """Reads files that hold their own names."""
    monkeypatch.chdir(tmp_path)

    def pairing(names, target_lang):
        for name in names.split():
            Path(name).write_text(name)
        examples = read_parallel(list(map(Path, names.split())), "en", target_lang)
        return "; ".join(" ".join([e.source, *e.references]) for e in examples)

    return pairing


@pytest.mark.parametrize(
    ("names", "target_lang", "expected"),
    [
        ("a.orig a.simp.0 a.simp.1 a.simp.2", "en", None),
        ("a x1 x2", "de", None),
        ("a.en alice.de bob.de carol.de", "de", None),
        ("b.en a.en", "en", None),
        ("a.ref0 a.ref1 a.ref2 a.src", "en", "a.src a.ref0 a.ref1 a.ref2"),
        ("a.de.0 a.de.1 a.en b.de b.en", "de", "a.en a.de.0 a.de.1; b.en b.de"),
        (
            "a.src a.ref0 a.ref1 b.src b.refA b.refB",
            "en",
            "a.src a.ref0 a.ref1; b.src b.refA b.refB",
        ),
        ("de.txt en.txt", "de", "en.txt de.txt"),
        ("a.deu a.eng", "de", "a.eng a.deu"),
        ("a.de.tok a.en.tok", "de", "a.en.tok a.de.tok"),
        ("a.in a.out", "id", None),
        ("a.src a.tgt", "sc", None),
        ("1.en 1.de 2.de 2.en", "de", "1.en 1.de; 2.en 2.de"),
    ],
)
def test_a_source_may_have_several_files_of_references(
    pairing, caplog, names, target_lang, expected
):
    assert pairing(names, target_lang) == (expected or names)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("names", "warnings"),
    [
        ("a b c d", ["source a, target b", "source c, target d"]),
        ("a.cs a.de a.en a.fr", ["source a.cs, target a.de", "source a.en, target a.fr"]),
        (
            "simp.a simp.b simp.c simp.d",
            ["source simp.a, target simp.b", "source simp.c, target simp.d"],
        ),
        ("a.dst a.src", ["source a.dst, target a.src"]),
    ],
)
def test_a_pairing_that_the_names_do_not_bear_out_is_shown(pairing, caplog, names, warnings):
    pairing(names, "de")
    assert caplog.messages == warnings


@pytest.mark.parametrize(
    "names", ["t.0 t.1 t.2 t.3", "src1 src2 tgt1 tgt2", "x1 x2 y", "a b c1 c2"]
)
def test_numbered_files_that_could_pair_either_way_are_refused(pairing, names):
    with pytest.raises(DorbError, match="SOURCE REF1 SOURCE REF2"):
        pairing(names, "de")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"text": "One."}'),
        ("a.txt", '{"text": "One."}\n\n{ "text": "Two." }\n'),
        ("a.txt", '[\n  {\n    "text": "One."\n  }\n]'),
        ("a.en", "One.\tEins.\r\nTwo.\tZwei.\r\n"),
        ("a.txt", 'English text;German text\n"One; two.";Eins.\n'),
        ("a.CSV", "One.,Eins.\n"),
        ("a.tsv", "A title\nOne.\tEins.\n"),
        ("a", "PAR1\x15\0"),
    ],
)
def test_a_table_is_not_taken_for_text(read, name, content):
    advice = rf"dorb prepare table --train \S+/{name} --source-column .* --lang de`"
    with pytest.raises(DorbError, match=advice):
        read({"b": "x\n" * content.count("\n"), name: content})


def test_a_table_in_a_pipe_is_not_taken_for_text():
    reading, writing = os.pipe()
    os.write(writing, b"One.\tEins.\nTwo.\tZwei.\n")
    os.close(writing)
    with os.fdopen(reading), pytest.raises(DorbError, match="dorb prepare table"):
        list(read_parallel([Path(f"/dev/fd/{reading}")], "en", "de"))


@pytest.mark.parametrize(
    "lines",
    [
        ["One\ttab.", "None.", "Two\tof\tthem."],
        ['{"a": 1}', "is JSON."],
        ["{name} left.", "{0} and {1}"],
        ['["Sic"] he wrote.'],
        ["Yes, sir.", "No, sir.", "Well, sir."],
        ["Hello,world", "Yes, sir.", "No, sir."],
        ["你好,世界", "再见,世界"],
    ],
)
def test_text_with_the_odd_mark_of_a_table_is_text(read, lines):
    assert read({"a.en": "\n".join(lines)}) == [(line, []) for line in lines]


def test_wmt_xml_takes_regions_but_no_reference_of_an_unknown_language(read):
    bare = '<ref><seg id="1">un</seg></ref>'
    source = side("src", "EN_us", s1="one")
    content = dataset(source + bare, source + side("ref", "de-DE", s1="eins") + bare)
    assert read({"a.xml": content}) == [Dropped("in another language pair"), ("one", ["eins"])]
    assert read({"a.xml": dataset(source + bare)}) == [("one", ["un"])]


def test_markup_is_read_as_such_whatever_its_name(read):
    xml = "<?xml version='1.0'?>\n" + dataset(side("src", "en", s1="a") + side("ref", "de", s1="b"))
    files = {"a": xml, "b.en": "<srcset id='x'>\n" + sgml(("x", "one")), "b.de": "eins"}
    assert read(files) == [("a", ["b"]), ("one", ["eins"])]


def test_iwslt_has_a_file_for_each_side(read):
    form = '<?xml version="1.0"?>\n<mteval>\n<{0} setid="x">{1}</{0}></mteval>'
    files = {
        "dev.en-de.de.xml": form.format("refset", sgml(("x", "eins"))),
        "dev.en-de.en.xml": form.format("srcset", sgml(("x", "one"))),
    }
    assert read(files) == [("one", ["eins"])]


def test_a_lone_source_has_no_references(read):
    assert read({"a.en": "a\nb\n"}) == [("a", []), ("b", [])]


def test_sgml_is_aligned_by_id_with_every_reference_set(read):
    source = sgml(("x", "B&B &amp; <3", "two"), ("y", "&quot;three&quot;"))
    target = sgml(("y", "drei"), ("x", "eins", "zwei"), ("x", "EINS", ""))
    assert read({"src.en.sgm": source, "ref.de.SGM": target}) == [
        ("B&B & <3", ["eins", "EINS"]),
        ("two", ["zwei"]),
        ('"three"', ["drei"]),
    ]


def test_wmt_xml_keeps_every_reference_of_its_direction(read):
    content = dataset(
        side("src", "en", s1="one", s2="two")
        + side("ref", "de", s2="zwei", s1="eins")
        + side("ref", "de", s1="EINS")
        + side("ref", "fr", s1="un")
        + side("hyp", "de", s1="output"),
        side("src", "de", s1="drei") + side("ref", "en", s1="three"),
        side("src", "en", s1="four") + side("ref", "fr", s1="quatre"),
        side("src", "en", s1="five"),
        "SUITE" + side("src", "en", s1="six"),
    ).replace("<doc>SUITE", '<doc testsuite="idioms">')
    assert read({"a.xml": content}) == [
        ("one", ["eins", "EINS"]),
        ("two", ["zwei"]),
        *[Dropped("in another language pair")] * 2,
        ("five", []),
        Dropped("in a test suite"),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.en": "1\n2\n3\n", "a.de": "1\n2\n"}, r"a\.en has 3 lines, .*a\.de has 2 lines"),
        ({"a.en": "1\n", "a.de": "1\n\n3\n"}, r"a\.en has 1 lines, .*a\.de has 3 lines"),
        ({"a.de": "1", "b.txt": "1"}, r"a\.de is given as a source but is named as de"),
        ({"a.en": "1", "b.en": "1"}, r"b\.en is given as a target but is named as en"),
        ({"a.en": "1", "a.de": "1", "b.en": "1"}, r"b\.en has no target file"),
        (
            {"s.sgm": sgml(("x", "1", "2")), "r.sgm": sgml(("x", "1"))},
            r"s\.sgm has 2 segments and .*r\.sgm has 1, .* segment 2 of document 'x'",
        ),
        ({"s.sgm": sgml(("x", "1"), ("x", "1"))}, r"s\.sgm repeats a segment id"),
        ({"s.sgm": "\n<seg id=1>a\n<seg id=2>b</seg>"}, r"s\.sgm, line 2: a <seg> needs"),
        ({"s.sgm": "plain text"}, r"s\.sgm holds no <seg>"),
        ({"s.txt": "<?xml version='1.0'?>\n<xliff>"}, r"s\.txt holds markup"),
        ({"a.xml": dataset(side("src", "de", s1="a"))}, "no document from en to de"),
        ({"a.xml": dataset("")}, r"a\.xml, line 2: the <doc> has no <src>"),
        ({"a.xml": dataset(side("src", "en", s1="a", t1="b"))}, "needs an id of its own"),
        (
            {"a.xml": dataset(side("src", "en", s1="a") + side("ref", "de", s2="b"))},
            r"a\.xml, line 2: the <ref> has a segment 2 that its <src> lacks",
        ),
    ],
)
def test_input_that_could_be_misaligned_is_refused(read, files, message):
    with pytest.raises(DorbError, match=message):
        read(files)


def test_real_sgml_equals_its_plain_copy(shared):
    wmt = shared / "data/wmt"
    german = wmt / "en-de/newstest2009.de.gz"  # holds U+0085 inside sentences
    plain = list(read_parallel([german, wmt / "en-de/newstest2009.en.gz"], "de", "en"))
    assert len(plain) == 2525
    assert (
        list(read_parallel([german, wmt / "sgm/newstest2009-ref.en.sgm.xz"], "de", "en")) == plain
    )
