"""Finds plain words among a lexicon's tokens, and tabulates their priors."""

from collections.abc import Iterator, Sequence

import torch
from tabulate import tabulate

from dorb_fairseq.cli.prior.lexicon import Lexicon
from dorb_fairseq.errors import DorbError
from dorb_fairseq.objectives.prior import REFERENCE_SHARE, SHARE_RANGE, EmbeddingPrior


class PriorView:
    def __init__(self, lexicon: Lexicon, temperature: float | None, share: float | None) -> None:
        self._lexicon, self._counts = lexicon, torch.tensor(lexicon.counts)
        self._numbers = {symbol: number for number, symbol in enumerate(lexicon.symbols)}
        self._prior = EmbeddingPrior(lexicon.embeddings)
        if temperature is not None:
            self._prior.temperature = temperature
        elif share is None or SHARE_RANGE[0] <= share <= SHARE_RANGE[1]:
            self._prior.calibrate(self._counts, share or REFERENCE_SHARE)
        else:
            raise DorbError("--reference-share must be from {} to {}".format(*SHARE_RANGE))

    def paragraphs(self, words: Sequence[str], also: Sequence[str], top: int) -> Iterator[str]:
        """The settings, any notes on the words, and a table for each token of `words`."""
        found = {word: self._find(word) for word in (*words, *also)}
        if not any(found[word][0] for word in words):
            raise DorbError(found[words[0]][1])
        yield f"{len(self._counts):,} tokens; {self._prior.describe(self._counts)}."
        if notes := [note for _, note in found.values() if note]:
            yield "\n".join(f"{note}." for note in notes)
        others = [token for word in also for token in found[word][0]]
        for token in dict.fromkeys(token for word in words for token in found[word][0]):
            yield self._table(token, others, top)

    def _find(self, word: str) -> tuple[list[int], str]:
        """A word's tokens, and what the user should know if they are not simply the word."""
        if (token := self._whole(word)) is not None:
            return [token], ""
        if self._lexicon.encode:
            pieces = [piece for piece in self._lexicon.encode(word).split() if piece != "▁"]
            if pieces and all(piece in self._numbers for piece in pieces):
                note = f"{word!r} is {len(pieces)} pieces, each with its own prior: "
                tokens = [self._numbers[piece] for piece in pieces]
                return tokens, note + " ".join(pieces) if len(pieces) > 1 else ""
        if word in self._numbers:
            return [self._numbers[word]], f"{word!r} is a token only where no space comes before it"
        if (token := self._whole(word.lower())) is not None:
            return [token], f"{word!r} is not one token, so {word.lower()!r} is shown"
        return [], f"{word!r} is not one token of the dictionary: it is several pieces, or unknown"

    def _whole(self, word: str) -> int | None:
        marks_starts = any(symbol.startswith("▁") for symbol in self._numbers)
        is_plain = not word.startswith(("▁", "<"))
        return self._numbers.get(f"▁{word}" if marks_starts and is_plain else word)

    def _table(self, token: int, others: Sequence[int], top: int) -> str:
        prior, symbols = self._prior, self._lexicon.symbols
        if not prior.has_vector[token]:
            return f"{symbols[token]} has no vector, so it keeps all of its prior."
        shares = prior.probabilities(torch.tensor([token]))[0]
        cosines = prior.vectors @ prior.vectors[token]
        # By cosine, as the shares of far tokens round to 0.
        order = cosines.where(prior.has_vector, -2).argsort(descending=True, stable=True)
        ranks = order.argsort() + 1
        shown = {*order[: min(top, int(prior.has_vector.sum()))].tolist(), *others}
        rows = [
            (int(ranks[t]), symbols[t], f"{cosines[t]:.3f}", f"{100 * shares[t]:.3g}%")
            if prior.has_vector[t]
            else ("", symbols[t], "no vector", "0%")
            for t in sorted(shown, key=ranks.__getitem__)
        ]
        table = tabulate(
            rows,
            headers=("rank", "token", "cosine", "share"),
            colalign=("right", "left", "right", "right"),
            disable_numparse=True,
        )
        return f"The prior of {symbols[token]}\n{table}"
