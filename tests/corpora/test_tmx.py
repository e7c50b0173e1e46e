import gzip

import pytest

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.parallel import read_parallel
from dorb_fairseq.errors import DorbError


def tmx(*units, head="", attribute="xml:lang"):
    """A unit is a list of texts, each after its language and a colon."""
    tuv = '<tuv {}="{}"><note>No.</note><seg>{}</seg></tuv>'
    body = "\n".join(
        f"<tu><prop>No.</prop>{''.join(tuv.format(attribute, *t.split(':', 1)) for t in unit)}</tu>"
        for unit in units
    )
    return f'{head}<tmx version="1.4"><header srclang="*all*"/><body>\n{body}\n</body></tmx>'


@pytest.fixture
def read(tmp_path):
    def read(content, langs=("en", "de"), name="a.tmx", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        examples = read_parallel([tmp_path / name], *langs, **options)
        return [e if isinstance(e, Dropped) else (e.source, e.references) for e in examples]

    return read


UNIT = ["de-DE:Tür", "fr:porte", "EN-US:door"]
UTF16 = '<?xml version="1.0" encoding="UTF-16"?>\r\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\r\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.TMX", tmx(UNIT, attribute="lang")),
        ("a.xml", tmx(UNIT, head=UTF16).encode("utf-16")),
        ("memory.gz", gzip.compress(tmx(UNIT, head=UTF16).encode("utf-16"), mtime=0)),
        ("a.tmx", tmx(UNIT).replace("<tmx ", '<tmx xmlns="http://www.lisa.org/tmx14" ')),
    ],
    ids=["version 1.1", "utf-16", "compressed", "namespace"],
)
def test_memories_as_tools_save_them_read_alike(read, name, content):
    assert read(content, name=name) == [("door", ["Tür"])]


def test_xml_keeps_its_own_encoding(read):
    assert read(tmx(UNIT), encoding="cp1252") == [("door", ["Tür"])]


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('A <bpt i="1">&lt;b></bpt>big<ept i="1">&lt;/b></ept> one', "A big one"),
        ('<it pos="end">{\\b}</it>Un<hi>der<ph>{1}</ph>line</hi>d', "Underlined"),
        ("See <ph>&lt;img alt='<sub>a map</sub>'></ph> here", "See here"),
        ('One<ph>&lt;br/></ph>two<ph type="lb"/>three', "One two three"),
        ("\n  Two  spaces &amp;\n  a line\n", "Two  spaces &\n  a line"),
    ],
)
def test_formatting_codes_are_left_out(read, segment, text):
    assert read(tmx([f"en:{segment}", "de:x"])) == [(text, ["x"])]


def test_a_unit_may_have_several_texts_of_a_side_or_none(read, caplog):
    units = [
        ["en-US:color", "en-GB:colour", "de-DE:Farbe", "de-AT:Farbe", "de-CH:Farb"],
        ["en:a", "de: <ph>{1}</ph>"],
        ["de:b", "fr:c"],
    ]
    assert read(tmx(*units)) == [
        ("color", ["Farbe", "Farb"]),
        ("colour", ["Farbe", "Farb"]),
        Dropped("with no de text"),
        Dropped("with no en text"),
    ]
    assert "the references mix de-at and de-ch and de-de" in caplog.text
    assert read(tmx(units[0]), ("en_gb", "de-ch")) == [("colour", ["Farb"])]


@pytest.mark.parametrize(
    ("langs", "expected"),
    [(("en", "en"), ("lift", ["elevator"])), (("en", "en-gb"), ("elevator", ["lift"]))],
)
def test_no_text_is_its_own_reference(read, langs, expected):
    assert read(tmx(["en-GB:lift", "en-US:elevator"]), langs) == [expected]


def test_a_memory_of_other_languages_names_them(read):
    with pytest.raises(DorbError, match="its languages are de-de, en-us, fr: check --source-lang"):
        read(tmx(UNIT), ("en", "d"))
