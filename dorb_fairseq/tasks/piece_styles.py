"""Tells from a stock data-bin's dictionary how its text was split, and how to join it again."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

from fairseq.data import data_utils
from fairseq.data.encoders.gpt2_bpe_utils import bytes_to_unicode

Counts = Mapping[str, int]  # by symbol, the commonest first

_BYTE_OF_LETTER = {letter: bytes([byte]) for byte, letter in bytes_to_unicode().items()}
_MOSES_ESCAPES = re.compile(r"&(apos|quot|#91|#93|#124);|@-@")
_GPT2_SIZE = 50257
_GPT2_COMMONEST = {"13", "262"}  # "." and " the"


class Style(NamedTuple):
    name: str
    marker: str  # matches a piece of this style
    min_share: float  # of the dictionary, or of the text it was counted on
    join: Callable[[str], str] | None  # None where the dictionary is not enough
    is_of_words: bool = False  # whether a tokenizer may have split the text first

    def share(self, symbols: Counts) -> float:
        counts = [count for symbol, count in symbols.items() if re.search(self.marker, symbol)]
        return max(len(counts) / max(len(symbols), 1), sum(counts) / max(sum(symbols.values()), 1))


def _join_byte_level(pieces: str) -> str:
    letters = pieces.replace(" ", "")
    return b"".join(_BYTE_OF_LETTER.get(x) or x.encode() for x in letters).decode(errors="replace")


def _join_word_pieces(pieces: str) -> str:
    return pieces.replace(" ##", "").removeprefix("##")


def _join_at_word_ends(pieces: str) -> str:
    return pieces.replace(" ", "").replace("</w>", " ")


def _as_fairseq_joins(name: str) -> Callable[[str], str]:
    return partial(data_utils.post_process, symbol=name)


SENTENCEPIECE = Style("SentencePiece", r"▁", 0.01, _as_fairseq_joins("sentencepiece"))
SUBWORD_NMT = Style("subword-nmt", r".@@$", 1e-9, _as_fairseq_joins("subword_nmt"), True)
NUMBERS = Style("numeric ids", r"^[0-9]+$", 0.9, None)
_STYLES = [
    SENTENCEPIECE,
    NUMBERS,
    Style("byte-level BPE", r"^Ġ", 0.05, _join_byte_level),
    Style("WordPiece", r"^##.", 0.05, _join_word_pieces, True),
    Style("end-of-word BPE", r".</w>$", 0.05, _join_at_word_ends, True),
    SUBWORD_NMT,  # last, since one piece is enough for it, and BART's vocabulary holds "Ġ@@"
]


def find_style(symbols: Counts) -> Style | None:
    """None for whole words."""
    return next((style for style in _STYLES if style.share(symbols) >= style.min_share), None)


def are_gpt2_ids(symbols: Counts) -> bool:
    """Other numbers, such as speech units, do not have its commonest tokens of English in front."""
    ids = (int(symbol) for symbol in symbols if re.fullmatch(NUMBERS.marker, symbol))
    return set(islice(symbols, 10)) >= _GPT2_COMMONEST and max(ids) < _GPT2_SIZE


def has_moses_escapes(symbols: Counts) -> bool:
    """Punctuation that stands apart is no such proof: Moses would damage code, or Korean."""
    return any(map(_MOSES_ESCAPES.match, symbols))
