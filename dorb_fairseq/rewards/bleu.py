"""BLEU (Papineni et al., 2002), with sacreBLEU's tokenizers and smoothing."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.rewards.base import MissingExtra, Reward, Shaping, ratio
from dorb_fairseq.rewards.kernels.ngrams import count_matches, count_ngrams, count_pairwise_matches
from dorb_fairseq.rewards.kernels.texts import encode_texts
from dorb_fairseq.rewards.tokenizers.base import Tokenizer
from dorb_fairseq.text.languages import SPACED, UNSPACED, Writing, unspaced_writing

_TOKENIZERS = {Writing.CHINESE: "zh", Writing.JAPANESE: "ja-mecab", Writing.OTHER_UNSPACED: "char"}
_WITHOUT_MECAB = {"ja-mecab": "char", "ko-mecab": "13a"}
# Characters that a tokenizer never splits a run of.
_LETTERS = {"13a": r"[A-Za-z'\-\P{ASCII}]", "intl": r"[\p{L}\p{N}]", "none": "."}
_PUNCTUATION = regex.compile(r"\p{P}")


class Bleu(Reward):
    """Statistics: the output's length, the closest reference's, then matches and n-grams by n."""

    def __init__(
        self, lang: str, order: int, *, tokenize: str | None = None, lowercase: bool = False
    ) -> None:
        self._order = order
        tokenize, self.misreads = choose_tokenizer(lang, tokenize)
        self._tokenizer = bleu_tokenizer(tokenize, lowercase)
        case = "lc" if lowercase else "mixed"
        self.settings = f"order:{order}|case:{case}|tok:{tokenize}|smooth:exp"
        self.num_statistics = 2 + 2 * order

    def reported_alone(self, statistics: np.ndarray) -> np.ndarray:
        return 100 * self._sentence_scores(statistics)

    def _measure(self, hypotheses: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
        encoded = encode_texts(hypotheses, examples, self._tokenizer)
        lengths = encoded.output_lengths()
        candidates = np.sort(encoded.reference_lengths())  # Of two as close, the shorter counts.
        closest = np.abs(candidates - lengths[:, None]).argmin(axis=1)
        return np.column_stack(
            [
                lengths,
                candidates[np.arange(len(lengths)), closest],
                count_matches(encoded, self._order, pooled=True)[:, 0],
                count_ngrams(lengths, self._order),
            ]
        )

    def _measure_pairs(self, texts: Sequence[str]) -> np.ndarray:
        tokens, starts = self._tokenizer(texts)
        lengths, reference_lengths = np.meshgrid(*[np.diff(starts)] * 2, indexing="ij")
        matches = count_pairwise_matches(tokens, starts, self._order)
        ngrams = count_ngrams(lengths, self._order)
        return np.dstack([lengths, reference_lengths, matches, ngrams]).astype(np.float64)

    def _sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        """Leaves out the orders that an output is too short to have."""
        matches, ngrams = np.hsplit(statistics[:, 2:], 2)
        # The k-th order without a match is credited with 1 / 2^k of one.
        smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=1))
        log_precisions = np.log(np.where(ngrams > 0, ratio(smoothed, ngrams), 1))
        log_precision = ratio(log_precisions.sum(axis=1), np.count_nonzero(ngrams, axis=1))
        return np.exp(log_precision + _log_brevity(statistics)) * (matches[:, 0] > 0)

    def _shaped_scores(self, statistics: np.ndarray, shaping: Shaping) -> np.ndarray:
        statistics[:, 1] *= shaping.reference_scale
        return (self._add_one_scores if shaping.adds_one else self._sentence_scores)(statistics)

    def _add_one_scores(self, statistics: np.ndarray) -> np.ndarray:
        """With one more match and one more n-gram for every n above 1."""
        matches, ngrams = np.hsplit(statistics[:, 2:], 2)
        extra = np.arange(self._order) > 0
        precision = ratio(matches + extra, ngrams + extra).prod(axis=1) ** (1 / self._order)
        return precision * np.exp(_log_brevity(statistics))

    def _corpus_scores(self, statistics: np.ndarray) -> np.ndarray:
        has_every_order = statistics[:, -1] > 0
        return self._sentence_scores(statistics) * has_every_order


def choose_tokenizer(lang: str, asked: str | None) -> tuple[str, frozenset[Writing]]:
    """Its name, and what it would misread. `fallback` is the language's too, but needs no MeCab."""
    if asked not in (None, "fallback"):
        return str(asked), frozenset()
    writing = unspaced_writing(lang)
    name = _usual_tokenizer(lang, writing, fallback=asked is not None)
    # All but `char` also handle text with spaces.
    return name, (UNSPACED | SPACED if name == "char" else UNSPACED) - {writing}


def _usual_tokenizer(lang: str, writing: Writing | None, fallback: bool) -> str:
    name = _TOKENIZERS[writing] if writing else "ko-mecab" if lang == "ko" else "13a"
    try:
        bleu_tokenizer(name, False)
    except MissingExtra as error:
        if not fallback:
            raise MissingExtra(
                f"{lang} is split by MeCab: pip install 'sacrebleu[{name[:2]}]', or add "
                f":tokenize=fallback, which is tokenize={_WITHOUT_MECAB[name]} for {lang} alone"
            ) from error
        return _WITHOUT_MECAB[name]
    return name


def _log_brevity(statistics: np.ndarray) -> np.ndarray:
    length, reference_length = statistics[:, 0], statistics[:, 1]
    return np.minimum(1 - ratio(reference_length, length), 0)


@functools.cache
def bleu_tokenizer(name: str, lowercase: bool) -> Tokenizer:
    """sacreBLEU's tokenizer of that name. Rewards share it, and so its cache."""
    from sacrebleu.metrics import BLEU  # slow to import, and every protocol imports this module

    if name not in BLEU.TOKENIZERS:
        raise DorbError(f"unknown tokenizer {name!r}; choose from {', '.join(BLEU.TOKENIZERS)}")
    try:
        tokenize = BLEU(tokenize=name).tokenizer
    except (ImportError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise MissingExtra(f"tokenizer {name} did not load: {reason}") from error
    return Tokenizer(
        lambda text: tokenize(text.rstrip()).split(),
        needs_whole=_NEEDS_WHOLE.get(name, lambda text: True),
        letter=_LETTERS.get(name, "[A-Za-z0-9]"),
        mark=None if name == "none" else "[.,]",
        lowercase=lowercase,
        split_han=name == "zh",
    )


def _has_point_at_an_end(text: str) -> bool:
    """zh may leave a point or comma at either end of a text on its neighbour, as in "5."."""
    text = text.strip()
    return text.startswith((".", ",")) or text.endswith((".", ","))


def _has_punctuation_at_an_end(text: str) -> bool:
    """intl may do so with any punctuation, unless it follows a letter."""
    text = text.rstrip()
    last = "" if text[-2:-1].isalpha() else text[-1:]
    return _PUNCTUATION.search(text[:1] + last) is not None


_NEEDS_WHOLE: dict[str, Callable[[str], bool] | None] = {
    "13a": lambda text: "\n" in text,  # it joins two words across a line that ends in a hyphen
    "zh": _has_point_at_an_end,
    "intl": _has_punctuation_at_an_end,
    "none": None,
}
