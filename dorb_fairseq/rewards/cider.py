"""CIDEr-D (Vedantam et al., 2015), as coco-caption computes it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.base import MeanReward, rows_by_language
from dorb_fairseq.rewards.kernels.bags import ORDER, Bags, Frequencies, clipped_cosines, count_bags
from dorb_fairseq.rewards.kernels.texts import group_by_references
from dorb_fairseq.rewards.rouge import word_tokenizer
from dorb_fairseq.rewards.tokenizers.base import Tokenizer
from dorb_fairseq.rewards.tokenizers.captions import CaptionTokenizer
from dorb_fairseq.text.languages import UNSPACED, Writing, language_of
from dorb_fairseq.text.normalise import compose

_SIGMA = 6.0
_END = 0  # stands among the words' hashes for a text's end
_FIT_CHUNK = 10_000
_TOKENIZERS: dict[str, Callable[[], Tokenizer]] = {
    "ptb": CaptionTokenizer,
    "words": lambda: word_tokenizer(english=False),
    "none": lambda: Tokenizer(str.split, letter="."),
}


class Cider(MeanReward):
    """Once fitted, it weighs n-grams by the training set, and a text's end counts as a word.

    Until then it is the metric: the examples of each call give the weights. Each language has
    weights of its own.
    """

    needs_training_references = True

    def __init__(self, lang: str, *, tokenize: str | None = None, eos: bool = True) -> None:
        if tokenize is None and lang == "en":
            self.misreads = UNSPACED | {Writing.MARKED}
        tokenize = tokenize or ("ptb" if lang == "en" else "words")
        if tokenize not in _TOKENIZERS:
            raise DorbError(f"unknown tokenizer {tokenize!r}; choose from {', '.join(_TOKENIZERS)}")
        self._tokenizer = _TOKENIZERS[tokenize]()
        self._counts_end = eos
        self._training: Frequencies | None = None
        self._fitted_languages: set[str] = set()
        self.settings = f"variant:cider-d|tok:{tokenize}"

    def fit(self, references: Iterable[Sequence[str] | Example]) -> None:
        by_language: dict[str, list[Frequencies]] = {}
        examples = (x if isinstance(x, Example) else Example("", x) for x in references)
        remaining = (example for example in examples if len(example.references))
        while chunk := list(itertools.islice(remaining, _FIT_CHUNK)):
            for lang, rows in rows_by_language(chunk, self.lang).items():
                parts = by_language.setdefault(lang, [])
                parts.append(self._for(lang)._count([chunk[row].references for row in rows]))
                # Merging parts of like size keeps the total work near-linear.
                while len(parts) > 1 and parts[-2].inputs <= parts[-1].inputs:
                    parts[-2:] = [Frequencies.merge(parts[-2:])]
        for lang, parts in (by_language or {self.lang: []}).items():
            if sum(part.inputs for part in parts) < 2:
                raise DorbError(f"reward {self.name} needs at least two training inputs in {lang}")
            self._for(lang)._training = Frequencies.merge(parts).without_singles()
        self._fitted_languages = set(by_language)

    def _example_problem(self, example: Example) -> str | None:
        lang = language_of(example.lang or self.lang)
        if self._fitted_languages and lang not in self._fitted_languages:
            return f"is in {lang}, and no training input is, so its n-grams have no weights"
        return None

    def _for(self, lang: str) -> "Cider":
        return cast(Cider, self.in_language(lang))

    def _count(self, inputs: Sequence[Sequence[str]]) -> Frequencies:
        encoded = self._encode([compose(text) for texts in inputs for text in texts], fitted=True)
        bags = count_bags(*encoded, np.cumsum([0, *map(len, inputs)]))
        keys, counts = np.unique(bags.keys, return_counts=True)
        return Frequencies(keys, counts, len(inputs))

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        texts, groups, references = group_by_references(hypotheses, examples)
        codes, starts = self._encode(texts, fitted=self._training is not None)
        frequencies = self._training or self._frequencies_of_call(
            count_bags(codes, starts, references), examples, groups
        )
        bags = count_bags(codes, starts, np.arange(len(starts)))
        weights = bags.counts * frequencies.idf(bags.keys)

        sizes = np.diff(references)[groups]
        outputs = np.repeat(np.arange(len(groups)), sizes)
        partners = np.arange(len(outputs)) + (references[groups + 1] - np.cumsum(sizes))[outputs]
        lengths = np.diff(starts)
        penalties = np.exp(-((lengths[outputs] - lengths[partners]) ** 2) / (2 * _SIGMA**2))
        cosines = clipped_cosines(bags.keys, weights, bags.bounds, outputs, partners)
        return 10 * np.bincount(outputs, penalties * cosines) / (ORDER * sizes)

    def _frequencies_of_call(
        self, bags: Bags, examples: Sequence[Example], groups: np.ndarray
    ) -> Frequencies:
        # Rollouts repeat one object, while two inputs may have equal references.
        inputs = np.bincount(list(dict(zip(map(id, examples), groups, strict=True)).values()))
        if len(inputs) < 2:
            raise DorbError(
                f"reward {self.name} can only give 0 on a single example in {self.lang}, since it "
                "ignores n-grams that every example of a language has: score several together, or "
                "first call fit(references)"
            )
        keys, slots = np.unique(bags.keys, return_inverse=True)
        counts = np.bincount(slots, np.repeat(inputs, np.diff(bags.bounds)))
        return Frequencies(keys, counts, inputs.sum())

    def _encode(self, texts: Sequence[str], fitted: bool) -> tuple[np.ndarray, np.ndarray]:
        """The codes of all words end to end [T], and where each text starts [texts + 1]."""
        codes, starts = self._tokenizer.hashes(texts)
        if fitted and self._counts_end:
            return np.insert(codes, starts[1:], _END), starts + np.arange(len(starts))
        return codes, starts
