"""Turns a dictionary's pieces back into real text, however the data was prepared."""

import logging
import re
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq.data import Dictionary, encoders
from fairseq.data.encoders.gpt2_bpe import GPT2BPE, GPT2BPEConfig
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from fairseq.data.encoders.space_tokenizer import SpaceTokenizer
from torch import Tensor

from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.vocabulary import Vocabulary
from dorb_fairseq.tasks import piece_styles
from dorb_fairseq.tasks.dictionary import OpenDictionary, TokenizerDictionary
from dorb_fairseq.tasks.piece_styles import SENTENCEPIECE, SUBWORD_NMT, Counts, Style
from dorb_fairseq.tasks.spelling import Spelling

logger = logging.getLogger(__name__)

UNKNOWN = "<unk>"

Step = Callable[[str], str]

_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_UNMISTAKABLE = (SENTENCEPIECE, SUBWORD_NMT)  # whole words could look like the other styles
_BEYOND_DOUBT = 0.01  # a share of marked pieces that outweighs the user's own --bpe


@dataclass(frozen=True)
class Detokenizer:
    """A function from space-separated pieces to text."""

    steps: Sequence[Step]
    concatenates: bool  # whether the first step is fairseq's own for SentencePiece

    def __call__(self, pieces: str) -> str:
        for step in self.steps:
            pieces = step(pieces)
        return pieces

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
            return list(texts)

        return read


def build_detokenizer(dictionary: Dictionary, bpe: Any, tokenizer: Any, lang: str) -> Detokenizer:
    """Honours a prepared folder's vocabulary, and fairseq's `bpe` and `tokenizer`.

    Only where they are None does it read the dictionary, and refuse what that cannot settle.
    """
    if isinstance(bpe, Vocabulary):
        return Detokenizer([bpe.decode], concatenates=False)
    symbols = real_symbols(dictionary)
    style = piece_styles.find_style(symbols)
    steps: list[Step] = []
    if bpe is not None:
        if style:
            _check_bpe(bpe, symbols, style)
        steps.append(bpe.decode)
    elif style and (style in _UNMISTAKABLE or not isinstance(tokenizer, SpaceTokenizer)):
        steps.append(_joiner(style, symbols))
    if any(map(_BYTE_PIECES.fullmatch, symbols)):
        steps.append(_decode_byte_pieces)

    is_of_words = style is SUBWORD_NMT or (bpe is None and (style is None or style.is_of_words))
    if tokenizer is None and is_of_words and piece_styles.has_moses_escapes(symbols):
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
    if not piece_styles.are_gpt2_ids(symbols):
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


def _check_bpe(bpe: Any, symbols: Counts, style: Style) -> None:
    is_certain = style in _UNMISTAKABLE and style.share(symbols) >= _BEYOND_DOUBT
    if is_certain and not _joins(bpe, symbols, style):
        raise DorbError(f"--bpe does not join the dictionary's {style.name} pieces")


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


def _joins(bpe: Any, symbols: Counts, style: Style) -> bool:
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
