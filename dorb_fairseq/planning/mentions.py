"""The order in which a text states its triples, which the plain WebNLG releases do not record."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from unidecode import unidecode

Triples = Sequence[Sequence[str]]
# A sort key in word positions: where a triple is complete, then two tie-breakers.
Place = tuple[float, float, float]

_INEXACT = 0.6  # what a word earns when only its stem matches
_QUALIFIER = 0.3  # the weight of a word in brackets, as in `Sandesh_(confectionery)`
_LEAST_SHARE = 0.15
_AS_GOOD = 0.7  # a further mention must earn this much of the name's best one
_MOST_FILLERS = 2
_OTHER_NAMES: dict[tuple[str, ...], tuple[str, ...]] = {
    ("united", "states"): ("usa", "america", "american"),
    ("united", "kingdom"): ("britain", "british"),
}


class _Span(NamedTuple):
    earned: float
    share: float  # of what the whole name would earn
    start: int
    end: int
    name: str


class Text:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.stems = [_stem(word) for word in words]
        self.places: dict[str, list[int]] = defaultdict(list)
        for place, word_stem in enumerate(self.stems):
            self.places[word_stem].append(place)

    def same_sentence(self, first: int, last: int) -> bool:
        return FULL_STOP not in self.words[first:last]


def mention_order(triples: Triples, text: str) -> list[int]:
    """The triples' indices as the text states them. Those that it does not state come last."""
    stated = stated_order(triples, text)
    return stated + sorted(set(range(len(triples))).difference(stated))


def stated_order(triples: Triples, text: str) -> list[int]:
    """As `mention_order`, without the triples that the text is not found to state."""
    places = _locate(triples, text)
    return [i for _, i in sorted((place, i) for i, place in enumerate(places) if place)]


def _locate(triples: Triples, text: str) -> list[Place | None]:
    """For each triple, the place where the text has named both its ends, if there is one."""
    words = Text(split_words(text))
    # `"United States"` and `United_States` are one entity.
    entities = sorted({name for subject, _, value in triples for name in (subject, value)})
    spelling = {name_words(name): name for name in entities}
    subjects = {spelling[name_words(subject)] for subject, _, _ in triples}
    starts, covered = _find_names(spelling.values(), subjects, words)
    mentions = {name: starts[spelling[name_words(name)]] for name in entities}

    places = []
    for subject, predicate, value in triples:
        cues = [
            place
            for word in predicate_words(predicate)
            for place in words.places.get(_stem(word), ())
            if place not in covered
        ]
        places.append(_place(mentions[subject], cues, mentions[value], words))
    _share_out_objects(triples, places, mentions)
    return places


def _place(subjects: list[int], cues: list[int], objects: list[int], text: Text) -> Place | None:
    """From the positions of the subject's mentions, the predicate's words and the object's."""
    if objects and objects is subjects:  # a name that is its own abbreviation, say
        objects = objects[1:]
    if not objects:
        if not cues:
            return None
        objects = [min(cues)]
    subject, value = (subjects or objects)[0], objects[0]
    if value < subject:
        # The object came up for another triple. It is named again if this one is stated later.
        near = [place for place in objects if place < subject][-1]
        later = [place for place in objects if place > subject]
        value = later[0] if later and not text.same_sentence(near, subject) else near
    end = max(subject, value)
    return end, min((abs(cue - value) for cue in cues), default=math.inf), min(subject, value)


def _share_out_objects(
    triples: Triples, places: list[Place | None], mentions: dict[str, list[int]]
) -> None:
    """Triples with one object, such as a place of birth and of death, take a mention each."""
    taken: set[tuple[int, float]] = set()
    for (end, distance, start), i in sorted((p, i) for i, p in enumerate(places) if p):
        objects = mentions[triples[i][2]]
        if end in objects:
            free = (p for p in objects if p >= end and (objects[0], p) not in taken)
            end = next(free, end)
            taken.add((objects[0], end))
        # Objects that precede a shared subject keep their own order.
        places[i] = (end, distance, start) if end in objects else (end, -math.inf, start)


def _find_names(
    names: Iterable[str], subjects: Container[str], text: Text
) -> tuple[dict[str, list[int]], Container[int]]:
    """Where each name's mentions start, in order, and all the places that mentions cover.

    Longer matches claim their words first, so `Bacon` is not found in `Bacon Explosion` unless it
    is found nowhere else.
    """
    starts: dict[str, list[int]] = {name: [] for name in names}
    spans = [span for name in starts for span in _spans(name, text)]
    spans.sort(key=lambda span: (-span.earned * (1 + span.share), span.start, span.name))
    owners: dict[int, str] = {}
    best: dict[str, float] = {}
    for earned, _, start, end, name in spans:
        if owners.keys().isdisjoint(range(start, end)) and earned >= _AS_GOOD * best.get(name, 0):
            best.setdefault(name, earned)
            starts[name].append(start)
            owners.update(dict.fromkeys(range(start, end), name))
    for name in starts.keys() - best.keys():
        inner = [span.end - 1 for span in spans if span.name == name and span.share >= _INEXACT]
        # Prefer a mention outside a subject's name: `bacon and sausage` over `Bacon Explosion`.
        starts[name] = [place for place in inner if owners.get(place) not in subjects] or inner
    return {name: sorted(set(places)) for name, places in starts.items()}, owners


def _spans(name: str, text: Text) -> Iterator[_Span]:
    """Every run of the name's words, in any order, with at most a few fillers between them."""
    weights, total, aliases = _weigh(name)
    for start in (place for word_stem in weights for place in text.places.get(word_stem, ())):
        earned, fillers, used = 0.0, 0, set()
        for place in range(start, len(text.words)):
            word, word_stem = text.words[place], text.stems[place]
            if word_stem in weights and (word not in used or word.isdigit()):
                spellings, weight = weights[word_stem]
                earned += weight if word in spellings else weight * _INEXACT
                earned, fillers = min(earned, total), 0
                used.add(word)
                if earned >= _LEAST_SHARE * total:
                    yield _Span(earned, earned / total, start, place + 1, name)
                if earned == total:
                    break
            elif (word in FILLERS or word == FULL_STOP) and fillers < _MOST_FILLERS:
                if word == FULL_STOP and len(text.words[place - 1]) > 3:  # not after St. or Jr.
                    break
                fillers += 1
            else:
                break
    for alias in aliases:
        for place in text.places.get(_stem(alias), ()):
            if text.words[place] == alias:
                yield _Span(total * _AS_GOOD, _AS_GOOD, place, place + 1, name)


@lru_cache(maxsize=2**14)
def _weigh(name: str) -> tuple[dict[str, tuple[set[str], float]], float, tuple[str, ...]]:
    """Each stem's spellings and weight, the whole name's weight, and its one-word aliases."""
    words = name_words(name)
    main = name_words(name.partition("(")[0]) or words
    weights: dict[str, tuple[set[str], float]] = {}
    for word in words:
        weight = 1.0 if word in main else _QUALIFIER
        if word.isdigit() and len(word) > 2:  # a year tells more than a day does
            weight *= 1.5
        weights.setdefault(_stem(word), (set(), weight))[0].add(word)
    total = sum(weights[_stem(word)][1] for word in words)
    acronym = "".join(word[0] for word in main)
    if len(main) < 2 or not acronym.isalpha() or acronym in FILLERS:
        return weights, total, ()
    return weights, total, (acronym, *_OTHER_NAMES.get(main, ()))


FULL_STOP = "."
FILLERS = frozenset(
    {"a", "an", "and", "as", "at", "by", "de", "for", "has", "in", "is", "its", "of", "on", "or"}
    | {"s", "the", "to", "was", "with"}
)

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_RANKS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_NUMBER_OF = {
    word: str(number)
    for series in (_MONTHS, [month[:3] for month in _MONTHS], _COUNTS, _RANKS)
    for number, word in enumerate(series, 1)
}
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(
    r"""(\d+(?:,\d{3}(?!\d))*)(?:\.(\d+))?(?:(?:st|nd|rd|th)\b)?  # 1,200.50 or 3rd
    | ((?:[A-Za-z]\.)+[A-Za-z]\b|[A-Za-z]+)                       # F.C or a word
    | (?<!\b[A-Z])[.!?](?=\s+[A-Z])                              # a stop, not an initial's
    """,
    re.VERBOSE,
)


def split_words(text: str) -> list[str]:
    """Lower-case ASCII words, numbers in one spelling, and a `FULL_STOP` between sentences.

    So `"1933-10-07"` matches `Oct. 7th, 1933`.
    """
    words = []
    for whole, decimals, letters in _WORD.findall(unidecode(text)):
        if whole:
            number = whole.replace(",", "").lstrip("0") or "0"
            words.append(f"{number}.{decimals}".rstrip("0").rstrip("."))
        elif letters:
            word = letters.replace(".", "").lower()
            words.append(_NUMBER_OF.get(word, word))
        else:
            words.append(FULL_STOP)
    return words


@lru_cache(maxsize=2**14)
def name_words(name: str) -> tuple[str, ...]:
    """The words of an entity that carry meaning, or all of them where none does."""
    words = [word for word in split_words(name) if word != FULL_STOP]
    return tuple([word for word in words if word not in FILLERS] or words)


def predicate_words(predicate: str) -> tuple[str, ...]:
    return name_words(_CAMEL_HUMP.sub(" ", predicate))


def _stem(word: str) -> str:
    """Crude, so that it joins Italy to Italian, a misspelling to its word, and 83.2 to 83.2104."""
    return word.partition(".")[0] if word[0].isdigit() else word[:4]
