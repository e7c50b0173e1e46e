"""The order in which a text states its triples, which the plain WebNLG releases do not record."""

import math
from collections.abc import Sequence

from dorb_fairseq.planning.spans import Text, find_names
from dorb_fairseq.planning.words import name_words, predicate_words, split_words, stem

Triples = Sequence[Sequence[str]]
# Word positions: where a triple is complete, then two that settle ties.
Place = tuple[float, float, float]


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
