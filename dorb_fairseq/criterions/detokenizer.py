"""Turns a dictionary's pieces back into real text, however the data was prepared."""

import logging
import re
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fairseq.data import Dictionary, data_utils, encoders
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from fairseq.data.encoders.space_tokenizer import SpaceTokenizer
from torch import Tensor

from dorb_fairseq.criterions.spelling import Spelling
from dorb_fairseq.errors import DorbError

logger = logging.getLogger(__name__)

UNKNOWN = "<unk>"

Step = Callable[[str], str]

_MOSES_ESCAPES = re.compile(r"&(apos|quot|#91|#93|#124);|@-@")
_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")


class _Style(NamedTuple):
    name: str
    marker: str  # matches a piece of this style
    min_share: float  # of the dictionary, or of the text it was counted on
    joiner: str | None  # fairseq's name for how to join pieces, if the dictionary is enough


_SENTENCEPIECE = _Style("SentencePiece", r"▁", 0.01, "sentencepiece")
_SUBWORD_NMT = _Style("subword-nmt", r".@@$", 1e-9, "subword_nmt")
_STYLES = [
    _SENTENCEPIECE,
    _SUBWORD_NMT,
    _Style("numeric ids, such as GPT-2 BPE's", r"^[0-9]+$", 0.9, None),
    _Style("byte-level BPE", r"^Ġ", 0.05, None),
    _Style("WordPiece", r"^##.", 0.05, None),
    _Style("end-of-word BPE", r"</w>$", 0.05, None),
]


@dataclass(frozen=True)
class Detokenizer:
    """A function from space-separated pieces to text."""

    steps: Sequence[Step]
    concatenates: bool  # whether the first step is fairseq's own for SentencePiece

    def __call__(self, pieces: str) -> str:
        for step in self.steps:
            pieces = step(pieces)
        return pieces.strip()

    def for_tokens(self, pieces: Sequence[str]) -> Callable[[Tensor], list[str]]:
        """The same for rows [P, T] of indices into `pieces`."""
        steps, separator = self.steps, " "
        if self.concatenates:  # That step treats each piece alike, so once is enough.
            pieces = [piece.replace(" ", "").replace("▁", " ") for piece in pieces]
            steps, separator = [str.strip, *steps[1:]], ""
        spell = Spelling(pieces, separator)

        def read(tokens: Tensor) -> list[str]:
            texts: Iterable[str] = spell(tokens)
            for step in steps:
                texts = map(step, texts)
            return list(map(str.strip, texts))

        return read


def build_detokenizer(dictionary: Dictionary, bpe: Any, tokenizer: Any, lang: str) -> Detokenizer:
    """Honours fairseq's `bpe` and `tokenizer`.

    Where they are None it reads the dictionary, and refuses what that cannot settle.
    """
    symbols = real_symbols(dictionary)
    style = next((s for s in _STYLES if _share(symbols, s.marker) >= s.min_share), None)
    steps: list[Step] = []
    if bpe is not None:
        if style is not None and style.joiner and not _joins(bpe, symbols, style):
            raise DorbError(f"--bpe does not join the dictionary's {style.name} pieces")
        steps.append(bpe.decode)
    elif style is not None and style.joiner:
        logger.info("the dictionary holds %s pieces; rewards see them joined", style.name)
        steps.append(partial(data_utils.post_process, symbol=style.joiner))
    elif style is not None and not isinstance(tokenizer, SpaceTokenizer):
        raise DorbError(
            f"the dictionary holds {style.name}, which rewards cannot read: pass the --bpe that "
            "made the data (such as --bpe gpt2), or --tokenizer space if these are whole words"
        )
    if any(map(_BYTE_PIECES.fullmatch, symbols)):
        steps.append(_decode_byte_pieces)

    is_of_words = style is _SUBWORD_NMT or (style is None and bpe is None)
    if tokenizer is None and is_of_words:
        tokenizer = _guess_tokenizer(symbols, lang)
    if tokenizer is not None:
        steps.append(tokenizer.decode)
    concatenates = style is _SENTENCEPIECE if bpe is None else type(bpe) is SentencepieceBPE
    return Detokenizer(steps, concatenates)


def _guess_tokenizer(symbols: dict[str, int], lang: str) -> Any:
    if not any(map(_MOSES_ESCAPES.match, symbols)):
        logger.warning("if the data was tokenised with Moses, pass --tokenizer moses to undo it")
        return None
    logger.info("the dictionary holds Moses escapes; rewards see Moses-detokenised text")
    return encoders.build_tokenizer(
        Namespace(tokenizer="moses", source_lang=lang, target_lang=lang)
    )


def real_symbols(dictionary: Dictionary) -> dict[str, int]:
    """Counts by symbol, less the special ones and those that pad the dictionary's size."""
    entries = list(zip(dictionary.symbols, dictionary.count, strict=True))[dictionary.nspecial :]
    return {s: count for s, count in entries if s != "<mask>" and not s.startswith("madeupword")}


def printed_pieces(dictionary: Dictionary, tags: Collection[str]) -> list[str]:
    """Each token's piece, or "" for one that `fairseq-generate` does not print."""
    real = real_symbols(dictionary)
    silent = {dictionary[i] for i in (dictionary.bos(), dictionary.pad(), dictionary.eos())}
    silent.update(tags)
    return ["" if s in silent else s if s in real else UNKNOWN for s in dictionary.symbols]


def _share(symbols: dict[str, int], marker: str) -> float:
    counts = [count for symbol, count in symbols.items() if re.search(marker, symbol)]
    return max(len(counts) / max(len(symbols), 1), sum(counts) / max(sum(symbols.values()), 1))


def _joins(bpe: Any, symbols: dict[str, int], style: _Style) -> bool:
    piece = next(symbol for symbol in symbols if re.search(style.marker, symbol))
    try:
        return not re.search("▁|@@", bpe.decode(f"{piece} {piece}"))
    except ValueError:  # GPT-2's decoder takes only numbers
        return False


def _decode_byte_pieces(text: str) -> str:
    """SentencePiece spells a rare character in bytes, which fairseq's decoder leaves alone."""
    return _BYTE_PIECES.sub(
        lambda run: bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace"), text
    )
