import json
import re
import sys
from dataclasses import replace

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.corpora import Dropped
from dorb_fairseq.corpora.questions import (
    ENTITY_TAGS,
    POS_TAGS,
    Tagger,
    parse_question_line,
    question_input,
    read_tags,
)
from dorb_fairseq.errors import DorbError
from tests.tiny_pipeline import save_pipeline


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return Tagger(save_pipeline(tmp_path_factory.mktemp("pipeline")))


def tags_of(tagger, example):
    """The word at each token's offset, with its tags, after a trip through JSON."""
    (tagged,) = tagger.tag([example])
    stored = replace(tagged, extras=json.loads(json.dumps(tagged.extras)))
    return [
        (re.match(r"\w+|.", example.source[start:])[0], POS_TAGS[pos], ENTITY_TAGS[entity])
        for start, pos, entity in zip(*read_tags(stored), strict=True)
    ]


def test_neither_markers_nor_the_cut_disturb_the_tags(tagger):
    example = parse_question_line("At Oak Mill 3 Oak\n<answer>Mill</answer>, saw 7 8", 6)
    assert tags_of(tagger, example) == [
        ("3", "NUM", ""),
        ("Oak", "NOUN", "FAC"),
        ("Mill", "NOUN", "FAC"),
        (",", "NOUN", ""),
        ("saw", "NOUN", "MISC"),
        ("7", "NUM", ""),
    ]
    cut = parse_question_line("Oak Mill <answer>3</answer> Oak Mill", 3)
    assert [entity for _, _, entity in tags_of(tagger, cut)] == ["FAC", "", "FAC"]


def test_a_token_that_is_cut_starts_where_the_source_does(tagger):
    example = parse_question_line("in 19<answer>32</answer> too", 1)
    assert tags_of(tagger, example) == [("32", "NUM", "")]


@given(st.data(), st.lists(st.sampled_from([" ", "\n", "\u00a0 ", " <answer> ", " 北京 "])))
def test_offsets_lead_to_their_tokens(tagger, data, gaps):
    context = "".join(f"{1000 + i}{gap}" for i, gap in enumerate([*gaps, ""]))
    answer = str(1000 + data.draw(st.integers(0, len(gaps))))
    example = question_input(context, answer, context.index(answer), data.draw(st.integers(1, 9)))
    numbers = [word for word, pos, _ in tags_of(tagger, example) if pos == "NUM"]
    assert numbers == re.findall(r"\d+", example.source)


def test_each_paragraph_is_tagged_once_and_the_order_is_kept(tagger, monkeypatch):
    seen, pipe = [], tagger._nlp.pipe
    monkeypatch.setattr(tagger._nlp, "pipe", lambda texts: pipe(seen.append(t) or t for t in texts))
    first, second = (question_input(text, "a", 0, 9) for text in ("a b", "a c"))
    inputs = [*[first] * 300, Dropped("unanswerable"), *[second] * 300]
    outputs = list(tagger.tag(inputs))
    assert seen == ["a b", "a c"]
    assert [getattr(e, "source", e) for e in outputs] == [getattr(e, "source", e) for e in inputs]


def test_a_paragraph_past_the_limit_of_spacy_is_refused(tagger, monkeypatch):
    monkeypatch.setattr(tagger._nlp, "max_length", 2)
    with pytest.raises(DorbError, match="starts 'a b' is too long"):
        list(tagger.tag([question_input("a b", "a", 0, 9)]))


@pytest.mark.parametrize(("lacks", "kind"), [("pos", "parts of speech"), ("entities", "entities")])
def test_a_pipeline_must_give_both_kinds_of_tag(tmp_path, lacks, kind):
    with pytest.raises(DorbError, match=f"gives no {kind}: .*spacy download"):
        Tagger(save_pipeline(tmp_path, **{lacks: False}))


def test_what_is_missing_is_named_with_how_to_get_it(tmp_path, monkeypatch):
    for name in ("no_such_pipeline", str(tmp_path), "json"):
        with pytest.raises(DorbError, match=f"cannot load {re.escape(name)} .*spacy download"):
            Tagger(name)
    with pytest.raises(DorbError, match=r"no tags .*prepare it again"):
        read_tags(question_input("a", "a", 0, 9))
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(DorbError, match="need spaCy: pip install"):
        Tagger("en_core_web_sm")


@pytest.mark.skipif(not spacy.util.is_package("en_core_web_sm"), reason="needs en_core_web_sm")
def test_the_english_model_tags_a_sentence():
    example = parse_question_line("Marie Curie moved to <answer>Paris</answer> in 1891.", 99)
    assert tags_of(Tagger("en_core_web_sm"), example) == [
        ("Marie", "PROPN", "PERSON"),
        ("Curie", "PROPN", "PERSON"),
        ("moved", "VERB", ""),
        ("to", "ADP", ""),
        ("Paris", "PROPN", "GPE"),
        ("in", "ADP", ""),
        ("1891", "NUM", "DATE"),
        (".", "PUNCT", ""),
    ]
