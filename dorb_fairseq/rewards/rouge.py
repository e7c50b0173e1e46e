"""ROUGE (Lin, 2004): rouge-score's F1, extended to every script."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.base import MeanReward, ratio
from dorb_fairseq.rewards.kernels.lcs import lcs_lengths, union_lcs_lengths
from dorb_fairseq.rewards.kernels.ngrams import count_matches
from dorb_fairseq.rewards.kernels.texts import EncodedTexts, group_by_references
from dorb_fairseq.rewards.tokenizers.base import Tokenizer
from dorb_fairseq.text.scripts import IGNORED_IN_WORDS, UNSEGMENTED_CHARACTER
from dorb_fairseq.text.sentences import break_sentences

_LETTER = rf"[[\p{{L}}\p{{Nd}}]--{UNSEGMENTED_CHARACTER}--{IGNORED_IN_WORDS}]"
_NON_LATIN_LETTER = rf"[{_LETTER}--[\p{{Latin}}\p{{Common}}]]"
_ANY_WORD = rf"{_LETTER}[{_LETTER}\p{{M}}]*"
# rouge-score knows only a-z and 0-9, and published English figures depend on that.
_ENGLISH_WORD = rf"[a-z0-9]+|{_NON_LATIN_LETTER}[{_NON_LATIN_LETTER}\p{{M}}]*"


@functools.cache
def _word_finder(english: bool) -> Callable[[str], list[str]]:
    words = regex.compile(
        rf"(?V1){_ENGLISH_WORD if english else _ANY_WORD}|{UNSEGMENTED_CHARACTER}"
    )
    # rouge-score splits Latin words at these too.
    after = rf"(?<=[{_NON_LATIN_LETTER}\p{{M}}])" if english else ""
    ignored = regex.compile(rf"(?V1){after}{IGNORED_IN_WORDS}+")
    return lambda text: words.findall(ignored.sub("", text))


def any_words(text: str) -> list[str]:
    """Lower-cased words of any script, without punctuation."""
    return _word_finder(english=False)(text.lower())


def word_tokenizer(english: bool, stem: bool = False) -> Tokenizer:
    any_letter = f"a-z0-9{_NON_LATIN_LETTER}" if english else _LETTER
    return Tokenizer(
        _word_finder(english),
        letter="[a-z0-9]" if english else _LETTER,
        separator=rf"[^{any_letter}\p{{M}}{UNSEGMENTED_CHARACTER}{IGNORED_IN_WORDS}]",
        lowercase=True,
        split_han=True,
        stem=_load_stemmer() if stem else None,
    )


_shared_tokenizer = functools.cache(word_tokenizer)


def _load_stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer  # slow to import

    stem = PorterStemmer().stem
    return lambda word: stem(word) if len(word) > 3 else word


class _Rouge(MeanReward):
    def __init__(self, lang: str, *, stem: bool = False) -> None:
        if stem and lang != "en":
            raise DorbError(f"Porter's stemmer is for English, not for {lang}")
        self._tokenizer = _shared_tokenizer(lang == "en", stem)
        self.settings = f"variant:rouge-score|stem:{'porter' if stem else 'no'}"

    def _encode(
        self, hypotheses: Sequence[str], examples: Sequence[Example]
    ) -> tuple[EncodedTexts, np.ndarray, np.ndarray]:
        """Also where each line starts, and each text's first line, so all ROUGEs share tokens."""
        texts, groups, references = group_by_references(hypotheses, examples)
        lines, first_lines = texts, np.arange(len(texts) + 1)
        if "\n" in "".join(texts):
            lines = "\n".join(texts).split("\n")
            first_lines = np.cumsum([0, *(text.count("\n") + 1 for text in texts)])
        tokens, line_starts = self._tokenizer(lines)
        encoded = EncodedTexts(tokens, line_starts[first_lines], groups, references)
        return encoded, line_starts, first_lines


class RougeN(_Rouge):
    """Shared n-grams of one order."""

    def __init__(self, lang: str, order: int, *, stem: bool = False) -> None:
        super().__init__(lang, stem=stem)
        self._order = order

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        encoded, _, _ = self._encode(hypotheses, examples)
        return _best_f1(count_matches(encoded, self._order)[:, :, -1], encoded, self._order)


class RougeL(_Rouge):
    """The longest common subsequence."""

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        encoded, _, _ = self._encode(hypotheses, examples)
        return _best_f1(lcs_lengths(encoded), encoded)


class RougeLsum(_Rouge):
    """Longest common subsequences between sentences.

    Without `split` a sentence is a line, as in rouge-score. By default a reward splits unless both
    sides are in lines already, since many models cannot write a line break.
    """

    def __init__(self, lang: str, *, stem: bool = False, split: bool | None = None) -> None:
        super().__init__(lang, stem=stem)
        self._split = split
        self.settings += "|split:yes" if split else ""

    @property
    def splits_sentences(self) -> bool:
        return not self.as_written if self._split is None else self._split

    def _score(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        if self.splits_sentences:
            hypotheses, examples = self._in_sentences(hypotheses, examples)
        encoded, line_starts, first_lines = self._encode(hypotheses, examples)
        return _best_f1(union_lcs_lengths(encoded, line_starts, first_lines), encoded)

    def _in_sentences(
        self, hypotheses: Sequence[str], examples: Sequence[Example]
    ) -> tuple[list[str], list[Example]]:
        split: dict[int, Example] = {}  # Rollouts repeat one object many times.
        outputs, inputs = list(hypotheses), list(examples)
        for row, (output, example) in enumerate(zip(hypotheses, examples, strict=True)):
            if self._split or not (_has_lines(output) and all(map(_has_lines, example.references))):
                if id(example) not in split:
                    split[id(example)] = Example("", [*map(break_sentences, example.references)])
                outputs[row], inputs[row] = break_sentences(output), split[id(example)]
        return outputs, inputs


def _has_lines(text: str) -> bool:
    return "\n" in text.strip()


def _best_f1(matches: np.ndarray, encoded: EncodedTexts, order: int = 1) -> np.ndarray:
    """[N, R] to [N]. F1 is twice the matches over the n-grams of both sides."""
    ngrams = encoded.output_lengths()[:, None] + encoded.reference_lengths() - 2 * (order - 1)
    return ratio(2 * matches, np.maximum(ngrams, 0)).max(axis=1)
