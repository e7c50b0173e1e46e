"""Finds where a text mentions each of a set of names."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from dorb_fairseq.planning.words import FILLERS, FULL_STOP, name_words, stem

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
