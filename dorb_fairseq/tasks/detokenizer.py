"""Turns tokens back into real text. A stock dictionary shows how its text was split."""

import logging
import re
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numba
import numpy as np
from fairseq.data import Dictionary, encoders
from fairseq.data.data_utils import post_process
from fairseq.data.encoders.gpt2_bpe import GPT2BPE, GPT2BPEConfig
from fairseq.data.encoders.gpt2_bpe_utils import bytes_to_unicode
from fairseq.data.encoders.moses_tokenizer import MosesTokenizer, MosesTokenizerConfig
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from fairseq.data.encoders.space_tokenizer import SpaceTokenizer
from torch import Tensor

from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards.kernels.words import code_points
from dorb_fairseq.tasks.dictionary import OpenDictionary, TokenizerDictionary
from dorb_fairseq.text.languages import language_of

logger = logging.getLogger(__name__)

UNKNOWN = "<unk>"

Step = Callable[[str], str]
Counts = Mapping[str, int]  # by symbol, the commonest first

_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_BEYOND_DOUBT = 0.01  # with this share of marked pieces, a --bpe that leaves them is refused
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


SENTENCEPIECE = Style("SentencePiece", r"▁", 0.01, partial(post_process, symbol="sentencepiece"))
SUBWORD_NMT = Style("subword-nmt", r".@@$", 1e-9, partial(post_process, symbol="subword_nmt"), True)
NUMBERS = Style("numeric ids", r"^[0-9]+$", 0.9, None)
_STYLES = [
    SENTENCEPIECE,
    NUMBERS,
    Style("byte-level BPE", r"^Ġ", 0.05, _join_byte_level),
    Style("WordPiece", r"^##.", 0.05, _join_word_pieces, True),
    Style("end-of-word BPE", r".</w>$", 0.05, _join_at_word_ends, True),
    SUBWORD_NMT,  # last, since one piece is enough for it, and BART's vocabulary holds "Ġ@@"
]
_UNMISTAKABLE = (SENTENCEPIECE, SUBWORD_NMT)  # whole words could look like the other styles


def find_style(symbols: Counts) -> Style | None:
    """None for whole words."""
    return next((style for style in _STYLES if style.share(symbols) >= style.min_share), None)


def are_gpt2_ids(symbols: Counts) -> bool:
    """GPT-2's commonest English tokens must be among the first ten, unlike for speech units."""
    ids = (int(symbol) for symbol in symbols if re.fullmatch(NUMBERS.marker, symbol))
    return set(islice(symbols, 10)) >= _GPT2_COMMONEST and max(ids) < _GPT2_SIZE


def has_moses_escapes(symbols: Counts) -> bool:
    """The only safe sign of Moses. Code and Korean also have spaces around punctuation."""
    return any(map(_MOSES_ESCAPES.match, symbols))


@dataclass(frozen=True)
class Detokenizer:
    """A function from space-separated pieces to text."""

    steps: Sequence[Step]
    concatenates: bool  # whether the first step is fairseq's own for SentencePiece

    def __call__(self, pieces: str) -> str:
        for step in self.steps:
            pieces = step(pieces)
        return pieces


def build_detokenizer(dictionary: Dictionary, bpe: Any, tokenizer: Any, lang: str) -> Detokenizer:
    """Uses fairseq's `bpe` and `tokenizer`.

    Where they are None it goes by the dictionary, and refuses what that leaves unclear.
    """
    symbols = real_symbols(dictionary)
    style = find_style(symbols)
    steps: list[Step] = []
    if bpe is not None:
        if style and _leaves_pieces(bpe, symbols, style):
            raise DorbError(f"--bpe does not join the dictionary's {style.name} pieces")
        steps.append(bpe.decode)
    elif style and (style in _UNMISTAKABLE or not isinstance(tokenizer, SpaceTokenizer)):
        steps.append(_joiner(style, symbols))
    if any(map(_BYTE_PIECES.fullmatch, symbols)):
        steps.append(_decode_byte_pieces)

    is_of_words = style is SUBWORD_NMT or (bpe is None and (style is None or style.is_of_words))
    if tokenizer is None and is_of_words and has_moses_escapes(symbols):
        logger.info("the dictionary holds Moses escapes; rewards see Moses-detokenised text")
        tokenizer = encoders.build_tokenizer(
            Namespace(tokenizer="moses", source_lang=lang, target_lang=lang)
        )
    if tokenizer is not None:
        steps.append(tokenizer.decode)
    concatenates = style is SENTENCEPIECE if bpe is None else type(bpe) is SentencepieceBPE
    return Detokenizer([*steps, str.strip], concatenates)


def _joiner(style: Style, symbols: Counts) -> Step:
    if style.join:
        logger.info("the dictionary holds %s pieces; rewards see them joined", style.name)
        return style.join
    if not are_gpt2_ids(symbols):
        raise DorbError(
            f"the dictionary holds {style.name}, which rewards cannot read: pass the --bpe that "
            "made the data (such as --bpe gpt2), or --tokenizer space if these are whole words"
        )
    logger.info("the dictionary holds GPT-2's ids; rewards see them as under --bpe gpt2")
    try:
        return GPT2BPE(GPT2BPEConfig()).decode
    except OSError as error:
        raise DorbError(
            "the dictionary holds GPT-2's ids, and fairseq could not download their table: "
            "pass --bpe gpt2 --gpt2-encoder-json FILE --gpt2-vocab-bpe FILE"
        ) from error


def _leaves_pieces(bpe: Any, symbols: Counts, style: Style) -> bool:
    """Whether the dictionary is clearly of this style, and `bpe` does not join such pieces."""
    if style not in _UNMISTAKABLE or style.share(symbols) < _BEYOND_DOUBT:
        return False
    piece = next(symbol for symbol in symbols if re.search(style.marker, symbol))
    try:
        return bool(re.search("▁|@@", bpe.decode(f"{piece} {piece}")))
    except ValueError:  # GPT-2's decoder takes only numbers
        return True


def real_symbols(dictionary: Dictionary) -> dict[str, int]:
    """Counts by symbol, less the special ones and those that pad the dictionary's size."""
    entries = list(zip(dictionary.symbols, dictionary.count, strict=True))[dictionary.nspecial :]
    return {s: count for s, count in entries if s != "<mask>" and not s.startswith("madeupword")}


def printed_pieces(dictionary: Dictionary, tags: Collection[str]) -> list[str]:
    """Each token's piece, or "" for one that `fairseq-generate` does not print."""
    real: Collection[str] = real_symbols(dictionary)
    if isinstance(dictionary, OpenDictionary | TokenizerDictionary):  # which fairseq never pads
        real = set(dictionary.symbols)
    silent = {dictionary[i] for i in (dictionary.bos(), dictionary.pad(), dictionary.eos())}
    silent.update(tags)
    return ["" if s in silent else s if s in real else UNKNOWN for s in dictionary.symbols]


def _decode_byte_pieces(text: str) -> str:
    """SentencePiece spells a rare character in bytes, which fairseq's decoder leaves alone."""
    return _BYTE_PIECES.sub(
        lambda run: bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace"), text
    )


class RowReader:
    """Does a `Detokenizer`'s work on a whole batch of tokens, which index `pieces`."""

    def __init__(self, detokenizer: Detokenizer, pieces: Sequence[str]) -> None:
        self._steps, separator = detokenizer.steps, " "
        if detokenizer.concatenates:  # that step works piece by piece, so apply it to `pieces`
            pieces = [piece.replace(" ", "").replace("▁", " ") for piece in pieces]
            self._steps, separator = [str.strip, *self._steps[1:]], ""
        self._spell = Spelling(pieces, separator)

    def __call__(self, tokens: Tensor, languages: Iterable[str]) -> list[str]:
        """`tokens` is [P, T]. Moses needs each row's language, as for French apostrophes."""
        texts = self._spell(tokens)
        for step in self._steps:
            if isinstance(getattr(step, "__self__", None), MosesTokenizer):
                texts = [_moses(x).decode(text) for text, x in zip(texts, languages, strict=True)]
            else:
                texts = list(map(step, texts))
        return texts


@cache
def _moses(name: str) -> MosesTokenizer:
    lang = language_of(name)
    return MosesTokenizer(MosesTokenizerConfig(source_lang=lang, target_lang=lang))


class Spelling:
    """Joins each row's pieces with `separator`, leaving out the empty ones."""

    def __init__(self, pieces: Sequence[str], separator: str = " ") -> None:
        pieces = [piece and separator + piece for piece in pieces]
        self._skipped = len(separator)  # before a row's first piece
        self._characters = code_points("".join(pieces))
        self._bounds = np.cumsum([0, *map(len, pieces)])

    def __call__(self, tokens: Tensor) -> list[str]:
        """[P, T] to P strings."""
        characters, bounds = _spell(tokens.cpu().long().numpy(), self._characters, self._bounds)
        text = str(characters, "utf-32-le", "surrogatepass")
        spans = zip((bounds[:-1] + self._skipped).tolist(), bounds[1:].tolist(), strict=True)
        return [text[start:end] for start, end in spans]


@numba.njit(cache=True, nogil=True)
def _spell(
    rows: np.ndarray, characters: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The characters of all rows end to end, and where each row starts [P + 1]."""
    size = 0
    for token in rows.flat:
        if not 0 <= token < len(bounds) - 1:
            raise IndexError("a token lies outside the dictionary")
        size += bounds[token + 1] - bounds[token]
    written = np.empty(size, dtype=np.int32)
    starts = np.zeros(len(rows) + 1, dtype=np.int64)
    end = 0
    for row in range(len(rows)):
        for token in rows[row]:
            for position in range(bounds[token], bounds[token + 1]):
                written[end] = characters[position]
                end += 1
        starts[row + 1] = end
    return written, starts
