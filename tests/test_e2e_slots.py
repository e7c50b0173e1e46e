import csv
import lzma
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.rewards import Example, load_reward
from examples.e2e import slots
from tests import toy

COCUM = "name[Cocum], eatType[pub], food[English], customer rating[1 out of 5], near[Café Rouge]"
RIGHT = "Cocum is an English pub near Cafe Rouge, rated 1 out of 5 stars."


@pytest.mark.parametrize(
    ("text", "errors"),
    [
        (RIGHT, 0),
        (RIGHT.replace("1 out of 5 stars", "poorly"), 0),
        (RIGHT + " The restaurant Cocum is a fine pub.", 0),
        (RIGHT.replace("an English", "a"), 1),
        (RIGHT.replace("English", "Italian"), 1),  # wrong, and not also missing
        (RIGHT.replace("1 out", "5 out"), 1),
        (RIGHT.replace("Cafe Rouge", "Raja Indian Cuisine"), 1),  # which is no food
        (RIGHT + " It is cheap.", 1),
        (RIGHT + " It serves English food.", 1),
        (RIGHT + " It serves French and Chinese food.", 2),
        ("", 5),
    ],
)
def test_errors_are_counted_as_by_hand(text, errors):
    reward = load_reward(f"{slots.__file__}:slots")
    assert reward([text], [Example(COCUM, [])]) == [pytest.approx(1 - errors / 5)]


PHRASES = {
    "priceRange[less than £20]": ["is cheap", "costs less than £20", "has low prices"],
    "priceRange[moderate]": ["has an average price range", "costs £20-£25"],
    "priceRange[high]": ["is not cheap", "costs more than £30"],
    "customer rating[high]": ["has a high customer rating", "has five stars"],
    "customer rating[average]": ["is rated 3 out of 5", "has average ratings"],
    "familyFriendly[yes]": ["is kid-friendly", "welcomes families"],
    "familyFriendly[no]": ["isn't family friendly", "does not allow children", "is for adults"],
    "area[city centre]": ["is in the centre of town"],
    "area[riverside]": ["is near the River"],
    "food[Fast food]": ["sells fast food"],
}
FACTS = st.sampled_from([(slot, text) for slot, texts in PHRASES.items() for text in texts])


@given(st.lists(FACTS, min_size=1, unique_by=lambda fact: fact[0].partition("[")[0]))
def test_facts_in_any_order_are_right_and_each_one_left_out_is_an_error(facts):
    source = ", ".join(["name[The Mill]", *(slot for slot, _ in facts)])
    for count in range(len(facts) + 1):
        text = "The Mill " + " and ".join(text for _, text in facts[:count])
        assert slots.count_errors(text, source) == len(facts) - count


def test_an_input_of_another_corpus_is_named():
    with pytest.raises(ValueError, match=r"'A dog runs\.' has no slots"):
        slots.slots(["Ein Hund."], [Example("A dog runs.", [])])


def test_it_agrees_with_the_published_matcher_as_its_readme_says():
    path = toy.ROOT.parent / "shared/data/e2e/test-fixed.csv.xz"
    if not path.exists():
        pytest.skip("needs the corrected E2E test set")
    agrees = []
    with lzma.open(path, "rt", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            theirs = [slots.given_in(x) for x in re.findall(r"\w[^]]*]", row["mr"])]
            given = slots.given_in(row["orig_mr"])
            ours = slots.stated_in(row["ref"], given)
            for slot in {*given, *ours}.union(*theirs):
                agrees.append({x[slot] for x in theirs if slot in x} == set(ours.get(slot, ())))
    readme = (toy.ROOT / "examples/e2e/README.md").read_text()
    assert f"{sum(agrees) / len(agrees):.1%} of the {len(agrees):,} slots" in readme
