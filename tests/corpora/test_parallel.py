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
    read({"a.en": "one", "ref1": "1", "ref2": "2", "ref3": "3"})
    assert [message.count("/ref") for message in caplog.messages] == [2]


def test_markup_is_read_as_such_whatever_its_name(read):
    xml = "<?xml version='1.0'?>\n" + dataset(side("src", "en", s1="a") + side("ref", "de", s1="b"))
    files = {"a": xml, "b.en": "<srcset id='x'>\n" + sgml(("x", "one")), "b.de": "eins"}
    assert read(files) == [("a", ["b"]), ("one", ["eins"])]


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
        ({"s.txt": "<?xml version='1.0'?>\n<tmx>"}, r"s\.txt holds markup"),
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
