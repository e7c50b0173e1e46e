"""Counts TER's edits: insertions, deletions, substitutions, and moves of a whole phrase.

The best moves are too costly to find, so TER is defined by a greedy search and its limits.
Scores equal sacreBLEU's only with the same limits and the same choices among ties.
"""

import math

import numba
import numpy as np

from dorb_fairseq.rewards.kernels.texts import EncodedTexts

_LONGEST_PHRASE = 10
_FARTHEST_MOVE = 50
_MOST_TRIALS = 1000
_BAND = 25
_UNREACHABLE = 2**30


@numba.njit(cache=True, nogil=True)
def fewest_edits(encoded: EncodedTexts) -> np.ndarray:
    """The edits that turn each output into its nearest reference, [N]."""
    tokens, starts, groups, references = encoded
    fewest = np.full(len(groups), _UNREACHABLE)
    for index, group in enumerate(groups):
        output = tokens[starts[index] : starts[index + 1]]
        for text in range(references[group], references[group + 1]):
            edits = _count_edits(output.copy(), tokens[starts[text] : starts[text + 1]])
            fewest[index] = min(fewest[index], edits)
    return fewest


@numba.njit(cache=True, nogil=True)
def _count_edits(output: np.ndarray, reference: np.ndarray) -> int:
    """Makes the move that most lowers the edit distance, again and again, while one does."""
    if len(output) == 0 or len(reference) == 0:
        return len(output) + len(reference)
    table = np.full((len(output) + 1, len(reference) + 1), _UNREACHABLE)
    moves_made = trials = 0
    while True:
        distance = _edit_distance(output, reference, table)
        moves = _list_moves(output, reference, table, _MOST_TRIALS - trials)
        trials += len(moves)
        if not moves or trials >= _MOST_TRIALS:
            return moves_made + distance
        # Of equally good moves: the longest phrase, then the earliest, to the earliest place.
        best = (distance, 0, 0, 0)
        for start, length, place in moves:
            moved = _edit_distance(_move(output, start, length, place), reference, table)
            if (moved, -length, start, place) < best:
                best = (moved, -length, start, place)
        if best[0] == distance:
            return moves_made + distance
        output = _move(output, best[2], -best[1], best[3])
        moves_made += 1


@numba.njit(cache=True, nogil=True)
def _edit_distance(output: np.ndarray, reference: np.ndarray, table: np.ndarray) -> int:
    """Levenshtein's, within a band round the diagonal. The rest of `table` stays unreachable."""
    slope = len(reference) / len(output)
    band = _BAND if slope <= 2 * _BAND else math.ceil(slope / 2 + _BAND)
    for j in range(len(reference) + 1):
        table[0, j] = j
    for i in range(1, len(output) + 1):
        centre = int(i * slope)
        if centre <= band:
            table[i, 0] = i
        for j in range(max(centre - band, 1), min(centre + band, len(reference) + 1)):
            replaced = table[i - 1, j - 1] + (output[i - 1] != reference[j - 1])
            table[i, j] = min(replaced, table[i - 1, j] + 1, table[i, j - 1] + 1)
    return table[-1, -1]


@numba.njit(cache=True, nogil=True)
def _list_moves(
    output: np.ndarray, reference: np.ndarray, table: np.ndarray, limit: int
) -> list[tuple[int, int, int]]:
    """(start, length, place) for each misplaced phrase that the reference lacks somewhere else."""
    places, output_right, reference_right = _align(output, reference, table)
    moves = []
    for start in range(len(output)):
        for goal in range(max(start - _FARTHEST_MOVE, 0), start + _FARTHEST_MOVE + 1):
            misplaced = lacking = False
            for last in range(min(_LONGEST_PHRASE, len(output) - start, len(reference) - goal)):
                if output[start + last] != reference[goal + last]:
                    break
                misplaced |= not output_right[start + last]
                lacking |= not reference_right[goal + last]
                already_there = start < places[goal + 1] <= start + last + 1
                if misplaced and lacking and not already_there:
                    for j in range(goal, goal + last + 2):
                        if j == goal or places[j] != places[j - 1]:
                            moves.append((start, last + 1, places[j]))
            if len(moves) >= limit:
                return moves
    return moves


@numba.njit(cache=True, nogil=True)
def _align(
    output: np.ndarray, reference: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How much of the output each prefix of the reference covers, and which tokens need no edit."""
    places = np.zeros(len(reference) + 1, dtype=np.int64)
    output_right = np.zeros(len(output), dtype=np.bool_)
    reference_right = np.zeros(len(reference), dtype=np.bool_)
    i, j = len(output), len(reference)
    while i > 0 and j > 0:
        places[j] = i
        same = output[i - 1] == reference[j - 1]
        if table[i, j] == table[i - 1, j - 1] + (not same):
            i, j = i - 1, j - 1
            output_right[i] = reference_right[j] = same
        elif table[i, j] == table[i - 1, j] + 1:
            i -= 1
        else:
            j -= 1
    return places, output_right, reference_right


@numba.njit(cache=True, nogil=True)
def _move(tokens: np.ndarray, start: int, length: int, place: int) -> np.ndarray:
    """Moves a phrase to before `place`. A place within the phrase counts without the phrase."""
    new_start = place - length if place > start + length else min(place, len(tokens) - length)
    moved = np.empty_like(tokens)
    for i in range(len(tokens)):
        if new_start <= i < new_start + length:
            moved[i] = tokens[start + i - new_start]
        else:
            among_rest = i if i < new_start else i - length
            moved[i] = tokens[among_rest if among_rest < start else among_rest + length]
    return moved
