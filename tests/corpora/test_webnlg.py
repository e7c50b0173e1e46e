import tarfile

import pytest

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.webnlg import linearise, parse_triple, read_webnlg
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example


def entry(texts="", triple="Oak_Mill | roofColour | green"):
    return (
        '<entry category="Building">'
        "<originaltripleset><otriple>not | the | input</otriple></originaltripleset>"
        f"<modifiedtripleset><mtriple>{triple}</mtriple></modifiedtripleset>{texts}</entry>"
    )


def write(path, *entries, head=""):
    """Entry n is on line n + 1."""
    lines = [f"{head}<benchmark><entries>", *entries, "</entries></benchmark>"]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("triple", "words"),
    [
        (
            "DeKalb,_Illinois | isPartOf | United_States",
            ("DeKalb, Illinois", "is part of", "United States"),
        ),
        ('A | runwayName | "18L/36R"', ("A", "runway name", "18L/36R")),
        ('A | mass | "5.6"(kilograms)', ("A", "mass", "5.6(kilograms)")),
        ("A | hasISBN_number | 1", ("A", "has ISBN number", "1")),
        ("A | 1stRunwayLength_(inFeet) | 1", ("A", "1st runway length (in feet)", "1")),
        ("A | motto | this|that", ("A", "motto", "this|that")),
        (" A|b|C ", ("A", "b", "C")),
    ],
)
def test_triples_are_spelt_as_words(triple, words):
    expected = "<subject> {} <predicate> {} <object> {}".format(*words)
    assert linearise([parse_triple(triple)]) == expected


def test_an_entry_keeps_its_texts_triples_and_category(tmp_path):
    texts = '<lex comment="good">Oak &amp;\n   green.</lex><lex comment="toFix">Two.</lex><lex/>'
    assert list(read_webnlg([write(tmp_path / "a.xml", entry(texts))], "en")) == [
        Example(
            "<subject> Oak Mill <predicate> roof colour <object> green",
            ["Oak & green.", "Two."],
            {"triples": [["Oak_Mill", "roofColour", "green"]], "category": "Building"},
        )
    ]


BILINGUAL = '<lex lang="en">Green.</lex><lex lang="ru">Зелёная.</lex>'
ENRICHED = (
    "<lex><sortedtripleset><sentence><striple>a | b | c</striple></sentence></sortedtripleset>"
    "<text>Green.</text><template>PATIENT-1 .</template></lex>"
)


@pytest.mark.parametrize(
    ("texts", "lang", "references"),
    [
        (BILINGUAL, "en", ["Green."]),
        (BILINGUAL, "ru", ["Зелёная."]),
        ('<lex lang="">Green.</lex>', "en", ["Green."]),
        ("<lex>Grün.</lex>", "de", ["Grün."]),
        (ENRICHED, "en", ["Green."]),
        ("", "en", []),
    ],
)
def test_later_releases(tmp_path, texts, lang, references):
    (example,) = read_webnlg([write(tmp_path / "a.xml", entry(texts))], lang)
    assert example.references == references


@pytest.mark.parametrize("english", ['<lex lang="">Green.</lex>', "<lex>Green.</lex>"])
@pytest.mark.parametrize(
    ("lang", "references"), [("cy", [[], ["Gwyrdd."]]), ("en", [["Green."], ["Green."]])]
)
def test_a_text_with_no_language_beside_translations_is_english(
    tmp_path, english, lang, references
):
    path = write(
        tmp_path / "a.xml", entry(english), entry(english + '<lex lang="CY-gb">Gwyrdd.</lex>')
    )
    assert [example.references for example in read_webnlg([path], lang)] == references


def test_an_english_file_is_not_taken_for_a_translation(tmp_path):
    marked = write(tmp_path / "marked.xml", entry('<lex lang="">Green.</lex>'))
    bare = write(tmp_path / "bare.xml", entry("<lex>Green.</lex>"))
    welsh = write(tmp_path / "welsh.xml", entry('<lex lang="cy">Gwyrdd.</lex>'))
    for paths in ([marked], [bare, welsh]):
        with pytest.raises(DorbError, match="has texts in en but none in cy"):
            list(read_webnlg(paths, "cy"))


def test_a_file_within_another_is_dropped_aloud(tmp_path, caplog):
    first, second = entry("<lex>One.</lex>"), entry("<lex>Two.</lex>", "a | b | c")
    write(tmp_path / "1_bare.xml", entry(), entry(triple="a | b | c"))
    write(tmp_path / "2_part.xml", second)
    write(tmp_path / "3_full.xml", first, second)
    write(tmp_path / "4_copy.xml", first, second)
    write(tmp_path / "5_other_text.xml", entry("<lex>Three.</lex>"))
    read = list(read_webnlg([tmp_path], "en"))
    assert [e.references for e in read if isinstance(e, Example)] == [
        ["One."],
        ["Two."],
        ["Three."],
    ]
    assert read.count(Dropped("repeated in another file")) == 5
    assert "2_part.xml: all its entries and texts are in" in caplog.text


@pytest.mark.parametrize(
    ("bad_entry", "message"),
    [
        (entry("<lex>B & B</lex>"), r"a\.xml, line 3: broken XML"),
        (entry("<lex>B&nbsp;B</lex>"), r"a\.xml, line 3: .*nbsp"),
        (entry(triple="a | b"), r"a\.xml, line 3: 'a \| b' is not a triple"),
        ("<entry><lex>One.</lex></entry>", r"a\.xml, line 3: the entry has no <mtriple>"),
        (entry("<lex>A <b>B</b></lex>"), r"a\.xml, line 3: the <lex> holds elements but no <text>"),
        (entry('<lex lang="ru">Да.</lex>'), r"a\.xml has texts in ru but none in en"),
    ],
)
def test_bad_entries_are_refused_with_their_place(tmp_path, bad_entry, message):
    with pytest.raises(DorbError, match=message):
        list(read_webnlg([write(tmp_path / "a.xml", entry(), bad_entry)], "en"))


@pytest.mark.parametrize("content", ["", "a,b\n", "<dataset/>"])
def test_other_formats_are_refused(tmp_path, content):
    (tmp_path / "a.xml").write_text(content)
    with pytest.raises(DorbError, match=r"a\.xml(, line 1: broken XML| holds no <entry>)"):
        list(read_webnlg([tmp_path / "a.xml"], "en"))


@pytest.mark.parametrize("definition", ['"text"', 'SYSTEM "{}"'])
def test_entities_are_not_expanded(tmp_path, definition):
    (tmp_path / "other.txt").write_text("text")
    head = f"<!DOCTYPE benchmark [<!ENTITY x {definition.format(tmp_path / 'other.txt')}>]>"
    with pytest.raises(DorbError, match="line 2: the entity &x; is not expanded"):
        list(read_webnlg([write(tmp_path / "a.xml", entry("<lex>&x;</lex>"), head=head)], "en"))


def test_the_2017_test_folder_gives_the_official_test_set(shared, tmp_path):
    with tarfile.open(shared / "data/webnlg/webnlg_challenge_2017.tar.xz") as archive:
        for member in archive:
            if member.isfile() and "/test/" in member.name:
                name = member.name.rpartition("/")[2]
                (tmp_path / name).write_bytes(archive.extractfile(member).read())
    examples = [e for e in read_webnlg([tmp_path], "en") if isinstance(e, Example)]
    assert (len(examples), sum(len(e.references) for e in examples)) == (1862, 4928)
    unseen = {e.extras["category"] for e in examples[971:]}
    assert unseen == {"Artist", "Athlete", "CelestialBody", "MeanOfTransportation", "Politician"}
