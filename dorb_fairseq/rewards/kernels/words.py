"""Finds and numbers the words of many texts without making a string of every word."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numba
import numpy as np
import regex

_OTHER, _SPACE, _LETTER, _MARK = range(4)
_LAST_SPACE = 0x3000  # No white space lies above it.
_FIRST_HAN, _LAST_HAN = 0x4E00, 0x9FA5


class Spans(NamedTuple):
    """Word i is characters[starts[i] : ends[i]]."""

    characters: np.ndarray  # int32
    starts: np.ndarray
    ends: np.ndarray


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<i4")


def bounds_of(items: Sequence[Sequence[str]]) -> np.ndarray:
    """Where each would start [items + 1], were they laid end to end."""
    return np.fromiter(chain([0], map(len, items)), np.int64, len(items) + 1).cumsum()


def spans_of(words: Sequence[str]) -> Spans:
    bounds = bounds_of(words)
    return Spans(code_points("".join(words)), bounds[:-1], bounds[1:])


def character_kinds(letter: str, mark: str | None, separator: str | None) -> np.ndarray:
    """A table for `find_words`, from patterns. What `str.split` splits at separates too."""
    characters = "".join(map(chr, range(_LAST_SPACE + 1)))
    kinds = np.full(len(characters), _OTHER, dtype=np.uint8)
    for kind, pattern in ((_LETTER, letter), (_MARK, mark), (_SPACE, separator)):
        if pattern:
            kinds[code_points("".join(regex.findall(pattern, characters, regex.V1)))] = kind
    kinds[list(map(str.isspace, characters))] = _SPACE
    return kinds


@numba.njit(cache=True, nogil=True)
def find_words(
    characters: np.ndarray, kinds: np.ndarray, split_han: bool
) -> tuple[Spans, np.ndarray]:
    """The words [W], and which of them are plain, that is, all letters.

    Splits at separators and, with `split_han`, around each common Han character. One mark that
    ends a word of letters becomes a word of its own.
    """
    starts = np.empty(len(characters), dtype=np.int64)
    ends = np.empty_like(starts)
    is_plain = np.empty(len(characters), dtype=np.bool_)
    count = start = letters = 0
    for end in range(len(characters) + 1):
        code = characters[end] if end < len(characters) else ord(" ")
        kind = kinds[code] if code < len(kinds) else _OTHER
        if kind == _LETTER:
            letters += 1
            continue
        alone = split_han and _FIRST_HAN <= code <= _LAST_HAN
        if kind != _SPACE and not alone:
            continue
        last = characters[end - 1] if start < end else 0
        if 0 < letters == end - start - 1 and last < len(kinds) and kinds[last] == _MARK:
            starts[count], ends[count], is_plain[count] = start, end - 1, True
            count, start, letters = count + 1, end - 1, 0
        if start < end:
            starts[count], ends[count], is_plain[count] = start, end, letters == end - start
            count += 1
        if alone:
            starts[count], ends[count], is_plain[count] = end, end + 1, False
            count += 1
        start, letters = end + 1, 0
    return Spans(characters, starts[:count], ends[:count]), is_plain[:count]


@numba.njit(cache=True, nogil=True)
def hash_words(words: Spans) -> np.ndarray:
    """64 bits [W] that, unlike `hash`, are the same in every process."""
    characters, starts, ends = words
    hashes = np.empty(len(starts), dtype=np.int64)
    for index in range(len(starts)):
        digest = np.uint64(0x9E3779B97F4A7C15)
        for position in range(starts[index], ends[index]):
            digest = (digest ^ np.uint64(characters[position])) * np.uint64(0xD6E8FEB86659FD93)
            digest ^= digest >> np.uint64(32)
        hashes[index] = digest
    return hashes


@numba.njit(cache=True, nogil=True)
def number_words(words: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Gives equal words one number [W], from 0, and says where each number first occurs."""
    characters, starts, ends = words
    slots = 2
    while slots < 2 * len(starts):
        slots *= 2
    table = np.full(slots, -1, dtype=np.int32)
    numbers = np.empty(len(starts), dtype=np.int32)
    firsts = np.empty_like(starts)
    count = 0
    for index, digest in enumerate(hash_words(words)):
        start, length = starts[index], ends[index] - starts[index]
        slot = digest & (slots - 1)
        while table[slot] >= 0:
            first = firsts[table[slot]]
            same = ends[first] - starts[first] == length
            for offset in range(length if same else 0):
                same &= characters[start + offset] == characters[starts[first] + offset]
            if same:
                break
            slot = (slot + 1) & (slots - 1)
        else:
            table[slot], firsts[count] = count, index
            count += 1
        numbers[index] = table[slot]
    return numbers, firsts[:count]
