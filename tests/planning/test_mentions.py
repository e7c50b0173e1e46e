import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.planning.mentions import mention_order, split_words, stated_order

# Each case lists its triples as the text states them.
CASES = {
    "shared subject": (
        "Ada|job|Pilot; Ada|home|Oslo; Ada|club|Rovers",
        "Ada is a pilot from Oslo. She plays for Rovers.",
    ),
    "subject last": ("Ada|home|Oslo; Ada|job|Pilot", "Born in Oslo and a pilot, Ada is famous."),
    "reversed chain": (
        "Norway|leader|Erna; Oslo|country|Norway; Ada|home|Oslo",
        "Erna leads Norway, which holds Oslo, the home of Ada.",
    ),
    "object named again": (
        "Norway|leader|Erna; Ada|job|Pilot; Ada|country|Norway",
        "Erna leads Norway. Ada is a pilot and lives in Norway.",
    ),
    "dates": (
        'Ada|start|"1963-07-21"; Ada|job|Pilot; Ada|end|"1998-07-02"',
        "Ada began on the 21st of July, 1963 as a pilot, until Jul. 2 1998.",
    ),
    "numbers": (
        "Hall|length|3990.0; Hall|floors|3; Hall|height|83.2104; Hall|staff|1200",
        "Hall is 3,990 m long, has three floors, is 83.2 m high and employs 1,200.",
    ),
    "partial names": (
        "Ada_Berg|speaks|Faroese_language; Ada_Berg|home|Wheeler,_Texas; Ada_Berg|eats|Pho_(soup)",
        "Berg speaks Faroese, lives in Wheeler and eats pho.",
    ),
    "accents, endings and acronyms": (
        "Ada|from|Italy; Ada|club|Torino_F.C.; Ada|home|São_José; Ada|likes|United_States",
        "The Italian Ada, of Torino FC, lives in Sao Jose and likes the U.S.",
    ),
    "a name inside the subject's": (
        "Bacon_Bomb|course|Lunch; Bacon_Bomb|region|Kansas; Bacon_Bomb|holds|Bacon",
        "Bacon Bomb is a lunch. Bacon Bomb is from Kansas and has bacon.",
    ),
    "a name only inside others": (
        'Bacon_Bomb|region|Kansas; Bacon_Bomb|holds|"Bacon,sausage"; Bacon_Bomb|holds|Sausage',
        "Bacon Bomb is from Kansas and has bacon and sausage.",
    ),
    "a name inside the subject's and an object's": (
        'Bacon_Bomb|region|Kansas; Bacon_Bomb|holds|"Egg,bacon"; Bacon_Bomb|holds|Bacon',
        "Bacon Bomb is from Kansas and has egg and bacon.",
    ),
    "one object twice": (
        "Ada|birthPlace|Oslo; Ada|job|Pilot; Ada|deathPlace|Oslo",
        "Ada had her birth in Oslo, was a pilot for many long years, and met her death in Oslo.",
    ),
    "only the predicate is found": (
        'Ada|retirementDate|"1969-09-01"; Ada|home|Oslo',
        "Ada retired and lives in Oslo.",
    ),
    "the subject is not found": ("Ada|job|Pilot; Ada|home|Oslo", "She is a pilot from Oslo."),
    "unstated triples come last": ("Ada|home|Oslo; Ada|job|Pilot", "Ada is from Oslo."),
}


def parse(triples):
    return [triple.split("|") for triple in triples.split("; ")]


@pytest.mark.parametrize("case", CASES)
def test_hand_worked_orders_whatever_the_given_order(case):
    stated, text = parse(CASES[case][0]), CASES[case][1]
    for triples in (stated, stated[::-1], stated[1:] + stated[:1]):
        assert [triples[i] for i in mention_order(triples, text)] == stated


def test_unstated_triples_keep_their_given_order():
    triples = parse("Ada|job|Pilot; Ada|club|Rovers; Ada|home|Oslo")
    assert stated_order(triples, "Ada is from Oslo.") == [2]
    assert mention_order(triples, "Ada is from Oslo.") == [2, 0, 1]
    assert mention_order(triples, "") == [0, 1, 2]


def test_words_have_one_spelling():
    words = split_words("J. Ødegård paid 1,200.50 (or 100.0) on Oct 07th. The A.F.C. won 0.")
    assert " ".join(words) == "j odegard paid 1200.5 or 100 on 10 7 . the afc won 0"


names = st.sampled_from(["Oslo", "Oslo_Hall", "The", "1.0", "(x)", "?", "北京"]) | st.text(
    max_size=6
)


@given(st.lists(st.tuples(names, names, names), max_size=6), st.lists(names).map(" ".join))
def test_any_input_gives_a_permutation(triples, text):
    assert sorted(mention_order(triples, text)) == list(range(len(triples)))


@given(st.permutations(range(6)))
def test_the_order_that_generated_a_text_is_recovered(order):
    values = ["Oslo", "Oslo_Hall", "New_Oslo_Hall", "1963", "19.63", "Test_pilot"]
    text = " ".join(f"Ada has {values[i].replace('_', ' ')}." for i in order)
    assert mention_order([("Ada", "p", value) for value in values], text) == order
