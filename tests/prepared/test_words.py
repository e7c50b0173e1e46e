import pytest
from hypothesis import given

from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.summaries import summary_target, with_line_breaks
from dorb_fairseq.prepared.vocabulary import EOS, SPECIALS, UNK, dictionary_path
from dorb_fairseq.prepared.words import SLOTS, WordVocabulary, first_words
from tests.awkward import any_text

VOCABULARY = WordVocabulary.train(["<subject> the cat sat.", "the dog (sat)"], 100, ["<subject>"])


def spelled(ids, vocabulary=VOCABULARY):
    symbols = [*SPECIALS, *vocabulary.symbols]
    return " ".join(symbols[index] for index in ids[:-1])


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("It is 1,204.5m, or 3.", "It is 1,204.5m ￭, or 3 ￭."),
        ('("Yew-tree")', '( ￭"￭ Yew ￭-￭ tree ￭" ￭)'),
        ("<subject> a<subject>", "<subject> a ￭<￭ subject ￭>"),
        ("在Oslo塔", "在￭ Oslo ￭塔"),
        (" a.\n  (b", "<U+0020> a ￭. <U+000A> <U+0020> <U+0020> (￭ b"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
    ],
)
def test_a_word_is_the_same_token_whatever_touches_it(text, tokens):
    assert VOCABULARY.encode(text) == tokens


@given(any_text)
def test_any_source_can_be_copied_whole(text):
    ids = VOCABULARY.ids(text, text)
    assert ids[-1] == EOS
    assert VOCABULARY.decode(VOCABULARY.fill_slots(spelled(ids), text)) == text
    assert not VOCABULARY.lost_characters(text, ids, text)
    assert len(VOCABULARY.spans(text)) == len(ids) - 1


def test_a_target_shares_its_sources_slots_in_any_order_of_the_source():
    for source in ("Zed sat Ann", "Ann sat Zed"):
        assert spelled(VOCABULARY.ids("Zed the Bob Ann", source)) == "<slot-1> the <unk> <slot-0>"
    assert VOCABULARY.decode(VOCABULARY.fill_slots("<slot-1> <slot-7>", "Ann Zed")) == "Zed <unk>"


def test_unknown_words_beyond_the_slots_are_unk():
    source = " ".join(f"w{number:03}" for number in range(len(SLOTS) + 3))
    assert VOCABULARY.ids(source, source).count(UNK) == 3


def test_a_short_texts_words_outrank_those_of_a_long_one():
    vocabulary = WordVocabulary.train(["a a b b c c d d", "who"], len(SPECIALS) + 2, [])
    assert vocabulary.symbols[: -len(SLOTS)] == ["who", "a"]
    with pytest.raises(DorbError, match="no room"):
        WordVocabulary.train(["a"], len(SPECIALS), [])


def test_it_loads_as_saved_and_refuses_a_cut_dictionary(tmp_path):
    VOCABULARY.save(tmp_path, ["en"])
    path = dictionary_path(tmp_path, "en")
    text = "<subject> the Ann"
    assert WordVocabulary.load(path).ids(text, text) == VOCABULARY.ids(text, text)
    path.write_text("the 1\n")
    with pytest.raises(DorbError, match="does not end in its slots"):
        WordVocabulary.load(path)


def test_a_symbol_that_looks_like_a_bom_is_loaded(tmp_path):
    WordVocabulary(["\ufeff", "a"]).save(tmp_path, ["en"])
    assert WordVocabulary.load(dictionary_path(tmp_path, "en")).symbols[:2] == ["\ufeff", "a"]


def test_cutting_counts_punctuation_and_sentence_breaks():
    assert first_words("One, two three.", 3) == "One, two"
    assert first_words("One\n two three", 2) == "One\n two"
    assert summary_target("A b.\nC d.", 5) == "A b. <n> C"
    assert with_line_breaks(summary_target("A  b.\n\n C\xa0d.", 99)) == "A  b.\n\n C\xa0d."
