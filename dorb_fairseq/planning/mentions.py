"""The order in which a text states its triples, which the plain WebNLG releases do not record."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from dorb_fairseq.planning.words import (
    FILLERS,
    FULL_STOP,
    name_words,
    predicate_words,
    split_words,
    stem,
)

Triples = Sequence[Sequence[str]]
# Word positions: where a triple is complete, then two that settle ties.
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
        self.stems = [stem(word) for word in words]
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
    starts, covered = find_names(spelling.values(), subjects, words)
    mentions = {name: starts[spelling[name_words(name)]] for name in entities}

    places = []
    for subject, predicate, value in triples:
        cues = [
            place
            for word in predicate_words(predicate)
            for place in words.places.get(stem(word), ())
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


def find_names(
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
        # A subject's name is only a heading: `bacon and sausage` says more about Bacon.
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
        for place in text.places.get(stem(alias), ()):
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
        weights.setdefault(stem(word), (set(), weight))[0].add(word)
    total = sum(weights[stem(word)][1] for word in words)
    acronym = "".join(word[0] for word in main)
    if len(main) < 2 or not acronym.isalpha() or acronym in FILLERS:
        return weights, total, ()
    return weights, total, (acronym, *_OTHER_NAMES.get(main, ()))
