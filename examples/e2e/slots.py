"""Rewards for the E2E corpus: does a description state its input's slots, and only those?

An input reads `name[Cocum], food[English], near[The Bakers]`. Patterns find what a text states.
Prices and ratings have three levels each, so `cheap` and `less than £20` say the same.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from dorb_fairseq.rewards import Example

_LEVELS = {
    **dict.fromkeys(["cheap", "less than £20", "1 out of 5"], "low"),
    **dict.fromkeys(["moderate", "£20-25", "3 out of 5"], "average"),
    **dict.fromkeys(["more than £30", "5 out of 5"], "high"),
}
_SLOT = re.compile(r"(\w[\w ]*)\[([^\]]*)\]")
# A landmark that the input does not have. Its name may hold a word such as Indian.
_OTHER_LANDMARK = re.compile(
    r"\b(?:[Nn]ear(?:by)?(?: to)?|(?:[Cc]lose|[Nn]ext) to) (?:the )?"
    r"(?!(?:The )?(?:River|City))[A-Z]\w*(?: (?:by )?[A-Z]\w*)*"
)

_LOW = r"(?:low|lower|lowly|poor|poorly|bad|badly|below average)"
_AVERAGE = r"(?:average|averagely|moderate|moderately|mid|medium|middle|decent|okay|ok)"
_HIGH = r"(?:high|higher|highly|above average)"
_GOOD = rf"(?:{_HIGH}|excellent|great|good|well|top|perfect)"
_PRICE = r"(?:pric(?:es?|ed|ing)|costs?|costing)"
_RATING = r"(?:rat(?:ings?|ed|es?)|reviews?|reviewed|ranked|rankings?|satisfaction|scores?)"
_LINK = r"(?: (?:range|ranges|is|are|of|as|at|it|in|the|an?|very|quite|fairly|rather|only|being))*"
_VERY = r"(?: (?:range|ranged|level|end|customers?|consumer|service|approval|star))*"
_YOUNG = r"(?:famil(?:y|ies)|kids?|child(?:ren)?s?)"
_SCALE = r"(?: (?:stars? )?(?:out of|out|of) (?:5|five)(?: stars?)?| stars?)"


def _stars(number: str) -> list[str]:
    return [rf"(?:{number}){_SCALE}", rf"{_RATING}{_LINK} (?:{number}){_SCALE}?"]


def _graded(level: str, noun: str) -> list[str]:
    """As in `high prices` and `the prices are high`, but not `price and high ratings`."""
    other = _RATING if noun == _PRICE else _PRICE
    return [rf"{level}{_VERY} {noun}", rf"{noun}{_LINK} {level}(?!{_VERY} {other})"]


# Tried in this order, and a match uses up its words: `not cheap` is then no longer `cheap`.
_PATTERNS = [
    ("customer rating", "low", _stars("1|one")),
    ("customer rating", "average", _stars("3|three")),
    ("customer rating", "high", _stars("5|five")),
    ("priceRange", "average", [r"(?:20|twenty) (?:pounds )?(?:to |and )?(?:25|twenty five)"]),
    ("priceRange", "low", [r"(?:less than|under|below|lower than) (?:20|twenty)", "20 or less"]),
    ("priceRange", "high", [r"(?:30|thirty)", r"not cheap", *_graded(_HIGH, _PRICE)]),
    ("priceRange", "low", [r"cheap\w*|inexpensive\w*|not expensive", *_graded(_LOW, _PRICE)]),
    ("priceRange", "average", [r"mid range|reasonabl\w+ priced?s?", *_graded(_AVERAGE, _PRICE)]),
    ("priceRange", "high", [r"expensive\w*|pricey|costly|high end|upscale"]),
    ("customer rating", "low", _graded(_LOW, _RATING)),
    ("customer rating", "average", _graded(_AVERAGE, _RATING)),
    ("customer rating", "high", _graded(_GOOD, _RATING)),
    (
        "familyFriendly",
        "no",
        [
            rf"(?:not|non|no|none|\w+n t|cannot|unsuitable)(?: (?!and|but)\w+){{0,3}}? {_YOUNG}",
            rf"{_YOUNG} (?:are |is )?(?:not|aren t|unfriendly|free)",
            r"adults?",
        ],
    ),
    ("familyFriendly", "yes", [_YOUNG, "all ages"]),
    ("area", "city centre", [r"(?:city|town) cent(?:re|er)|cent(?:re|er) of|downtown"]),
    ("area", "riverside", [r"river\w*|waterfront"]),
    ("food", "fast food", ["fast ?food"]),
    ("food", "english", ["english|british"]),
    ("food", "japanese", ["japanese|sushi"]),
    *(("food", food, [food]) for food in ("chinese", "french", "indian", "italian")),
    ("eatType", "coffee shop", [r"coffee\w*|caf[eé]"]),
    ("eatType", "pub", ["pubs?"]),
    ("eatType", "restaurant", ["restaurants?"]),
]
_COMPILED = [
    (slot, value, re.compile(rf"\b(?:{'|'.join(patterns)})\b"))
    for slot, value, patterns in _PATTERNS
]
_MAY_RECUR = ("name", "eatType")  # as the subject of a later sentence


def slots(outputs: Sequence[str], examples: Sequence[Example]) -> list[float]:
    """1 less the slot error rate, so a text with more errors than slots scores under 0."""
    counts = zip(errors(outputs, examples), examples, strict=True)
    return [1 - count / len(given_in(example.source)) for count, example in counts]


def errors(outputs: Sequence[str], examples: Sequence[Example]) -> list[int]:
    """The slots that are missing, wrong, added or repeated. Lower is better: no reward."""
    return [count_errors(text, x.source) for text, x in zip(outputs, examples, strict=True)]


def count_errors(text: str, source: str) -> int:
    given = given_in(source)
    stated = stated_in(text, given)
    count = 0
    for slot in given.keys() | stated.keys():
        values = stated.get(slot, Counter())
        count += max(len(values.keys() - {given.get(slot)}), given.get(slot) not in (None, *values))
        if slot not in _MAY_RECUR:
            count += values.total() - len(values)
    return count


def given_in(source: str) -> dict[str, str]:
    found = {slot: _LEVELS.get(x, x).lower() for slot, x in _SLOT.findall(source)}
    if not found:
        raise ValueError(f"{source!r} has no slots such as name[Cocum]")
    return found


def stated_in(text: str, given: dict[str, str]) -> dict[str, Counter[str]]:
    """How often the text states each value of each slot. Names are known only from `given`."""
    stated: dict[str, Counter[str]] = defaultdict(Counter)

    def take(slot: str, value: str, pattern: re.Pattern[str], text: str) -> str:
        text, count = pattern.subn("|", text)
        if count:
            stated[slot][value] += count
        return text

    for slot in ("near", "name"):
        if name := given.get(slot):
            spelled = re.escape(name.removeprefix("the ")).replace("é", "[eé]")
            text = take(slot, name, re.compile(rf"(?i)\b(?:the )?{spelled}\b"), text)
    text = take("near", "another", _OTHER_LANDMARK, text)
    # Marks that end a clause stay, so that no pattern reaches across one.
    text = " ".join(re.findall(r"\w+|[.,;|]", text.lower()))
    for slot, value, pattern in _COMPILED:
        text = take(slot, value, pattern, text)
    # Any place to eat may be called a restaurant.
    if given.get("eatType") != "restaurant" and "eatType" in stated:
        del stated["eatType"]["restaurant"]
    return {slot: values for slot, values in stated.items() if values}
