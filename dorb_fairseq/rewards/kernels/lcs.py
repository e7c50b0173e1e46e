"""Longest common subsequences of outputs and their references."""

import numba
import numpy as np

from dorb_fairseq.rewards.kernels.texts import EncodedTexts


@numba.njit(cache=True, nogil=True)
def lcs_lengths(encoded: EncodedTexts) -> np.ndarray:
    """[N, R], with 0 past an output's last reference."""
    tokens, starts, groups, references = encoded
    lengths = np.zeros((len(groups), np.diff(references).max()), dtype=np.int64)
    row = np.empty(np.diff(starts).max() + 1, dtype=np.int32)
    for output, group in enumerate(groups):
        for column, text in enumerate(range(references[group], references[group + 1])):
            reference = tokens[starts[text] : starts[text + 1]]
            row[: len(reference) + 1] = 0
            for token in tokens[starts[output] : starts[output + 1]]:
                _advance(row, reference, token, row)
            lengths[output, column] = row[len(reference)]
    return lengths


@numba.njit(cache=True, nogil=True)
def union_lcs_lengths(
    encoded: EncodedTexts, line_starts: np.ndarray, first_lines: np.ndarray
) -> np.ndarray:
    """How many of a reference's tokens lie on an LCS of their line with a line of the output.

    Text i is lines first_lines[i] to first_lines[i + 1] - 1, and line j starts at token
    line_starts[j]. Returns [N, R], with 0 past an output's last reference.
    """
    tokens, starts, groups, references = encoded
    lengths = np.zeros((len(groups), np.diff(references).max()), dtype=np.int64)
    on_lcs = np.empty(len(tokens), dtype=np.bool_)
    unused = np.zeros(tokens.max() + 1 if len(tokens) else 0, dtype=np.int32)
    for output, group in enumerate(groups):
        written = tokens[starts[output] : starts[output + 1]]
        for column, text in enumerate(range(references[group], references[group + 1])):
            on_lcs[starts[text] : starts[text + 1]] = False
            for line in range(first_lines[text], first_lines[text + 1]):
                start, end = line_starts[line], line_starts[line + 1]
                for other in range(first_lines[output], first_lines[output + 1]):
                    output_line = tokens[line_starts[other] : line_starts[other + 1]]
                    _mark_lcs(tokens[start:end], output_line, on_lcs[start:end])
            # A token of the output earns credit once, however many lines it matches.
            for token in written:
                unused[token] += 1
            for position in range(starts[text], starts[text + 1]):
                if on_lcs[position] and unused[tokens[position]] > 0:
                    unused[tokens[position]] -= 1
                    lengths[output, column] += 1
            for token in written:
                unused[token] = 0
    return lengths


@numba.njit(cache=True, nogil=True)
def _mark_lcs(reference: np.ndarray, output: np.ndarray, on_lcs: np.ndarray) -> None:
    """Marks the reference's tokens on one LCS: of several, the one that rouge-score takes."""
    table = np.zeros((len(output) + 1, len(reference) + 1), dtype=np.int32)
    for i, token in enumerate(output):
        _advance(table[i], reference, token, table[i + 1])
    i, j = len(output), len(reference)
    while table[i, j] > 0:
        if output[i - 1] == reference[j - 1]:
            i, j = i - 1, j - 1
            on_lcs[j] = True
        elif table[i, j - 1] == table[i, j]:
            j -= 1
        else:
            i -= 1


@numba.njit(cache=True, nogil=True, inline="always")
def _advance(row: np.ndarray, reference: np.ndarray, token: int, next_row: np.ndarray) -> None:
    """LCS lengths with each prefix of the reference, after one more token. Works in place too."""
    diagonal = left = 0
    for j in range(len(reference)):
        above = row[j + 1]
        left = max(left, above, diagonal + (reference[j] == token))
        next_row[j + 1] = left
        diagonal = above
