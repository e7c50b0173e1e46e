"""Gives a dictionary's symbols the vectors of a word-vector file or a Hugging Face model."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import content_suffix, read_byte_rows
from dorb_fairseq.pretrained import HUB_NAME, load_pretrained
from dorb_fairseq.text.scripts import UNSEGMENTED_CHARACTER

_FILE_SUFFIXES = (".txt", ".vec", ".tsv", ".emb", ".bin", ".zip")
_SPECIAL = regex.compile(r"<[^<>]+>|madeupword\d+")
_NEEDS_NO_SPACE_BEFORE = regex.compile(rf"(?V1)[\p{{P}}\p{{S}}{UNSEGMENTED_CHARACTER}]")
_NOT_TEXT = regex.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
_LARGEST_VALUE = float(np.finfo(np.float32).max)


class _Piece(NamedTuple):
    text: str  # Without its marker. Empty for a special symbol.
    starts_word: bool
    ends_word: bool


def load_embeddings(source: str, symbols: Sequence[str]) -> np.ndarray:
    """The vector of each symbol, [len(symbols), D] float32, with a zero row where there is none.

    `symbols` are SentencePiece pieces (`▁boy`, `ing`), subword-nmt pieces (`bo@@`) or plain
    words. Specials such as `<unk>`, and empty strings, never get a vector.

    From a GloVe, word2vec or fastText text file, only a piece that can be a whole word gets one:
    the word's in its exact case, or else in lower case. That leaves out `bo@@` and SentencePiece
    pieces without `▁`, except for punctuation and scripts such as Chinese, which need no space
    before a word. From a Hugging Face model's name or folder, every piece gets the mean input
    embedding of the model's tokens for it.
    """
    pieces = _parse_symbols(symbols)
    path = Path(source).expanduser()
    if path.is_dir():
        vectors = _from_model(str(path), pieces)
    elif path.exists() or _names_a_file(source):
        vectors = _from_file(path, pieces)
    else:
        vectors = _from_model(source, pieces)
    if not vectors.any():
        raise DorbError(
            f"{source} has a vector for none of the {len(symbols)} symbols; "
            "is it in the target language?"
        )
    return vectors


def _names_a_file(source: str) -> bool:
    return not HUB_NAME.fullmatch(source) or content_suffix(Path(source)) in _FILE_SUFFIXES


def _parse_symbols(symbols: Sequence[str]) -> list[_Piece]:
    marks_starts = any(symbol.startswith("▁") for symbol in symbols)
    pieces = []
    for symbol in symbols:
        if marks_starts:
            piece = _Piece(symbol.replace("▁", " ").strip(), symbol.startswith("▁"), True)
        else:
            piece = _Piece(symbol.removesuffix("@@").strip(), True, not symbol.endswith("@@"))
        pieces.append(piece._replace(text="") if _SPECIAL.fullmatch(piece.text) else piece)
    return pieces


def _from_file(path: Path, pieces: Sequence[_Piece]) -> np.ndarray:
    spellings = [
        (text.encode(), text.lower().encode())
        if text and ends_word and (starts_word or _NEEDS_NO_SPACE_BEFORE.match(text))
        else ()
        for text, starts_word, ends_word in pieces
    ]
    found, size = _read_vectors(path, {word for words in spellings for word in words})
    vectors = np.zeros((len(pieces), size), dtype=np.float32)
    for vector, words in zip(vectors, spellings, strict=True):
        vector[:] = next((found[word] for word in words if word in found), 0)
    return vectors


def _read_vectors(path: Path, wanted: Collection[bytes]) -> tuple[dict[bytes, np.ndarray], int]:
    """The first vector of each wanted word, and the vectors' size."""
    found: dict[bytes, np.ndarray] = {}
    size = 0
    # As bytes: words may hold no-break spaces, and word2vec cuts long ones mid-character.
    for number, line in read_byte_rows(path):
        word, *values = fields = line.split()
        if not size and len(values) == 1 and (word + values[0]).isdigit():
            size = int(values[0])  # A header: the number of words, then this.
            continue
        size = size or len(values)
        if len(values) > size and not _is_number(values[-size - 1]):
            # GloVe 840B has a few entries with spaces in them, such as ". . .".
            word, values = b" ".join(fields[:-size]), values[-size:]
        # Parsing is the slow part, so a row that is not needed only has its bytes checked.
        needed = word in wanted and word not in found
        suspect = b"".join(values).translate(None, b"0123456789+-.eE")
        if needed or suspect or len(values) != size or not size:
            vector = _parse_vector(values, size, f"{path}, line {number}", line)
            found.setdefault(word, vector)
    if not size:
        raise DorbError(f"{path} is empty")
    return found, size


def _parse_vector(values: Sequence[bytes], size: int, place: str, line: bytes) -> np.ndarray:
    if values and len(values) == size and all(map(_is_number, values)):
        return np.array([float(value) for value in values], dtype=np.float32)
    if _NOT_TEXT.search(line.decode(errors="replace")):
        raise DorbError(f"{place}: this is binary data; use the text format (.txt or .vec)")
    for value in values:
        if not _is_number(value):
            raise DorbError(f"{place}: {value[:30].decode(errors='replace')!r} is not a number")
    raise DorbError(f"{place}: expected a word and {size or 'its'} numbers, found {len(values)}")


def _is_number(field: bytes) -> bool:
    try:
        return abs(float(field)) <= _LARGEST_VALUE
    except ValueError:
        return False


def _from_model(source: str, pieces: Sequence[_Piece]) -> np.ndarray:
    try:
        tokenizer, model = load_pretrained("AutoModel", source, allow_slow_tokenizer=True)
    except DorbError as error:
        raise DorbError(f"{source} is not a word-vector file, and {error}") from error
    table = model.get_input_embeddings().weight.numpy()  # [tokens, D]
    vocabulary = tokenizer.get_vocab()
    vectors = np.zeros((len(pieces), table.shape[1]), dtype=np.float32)
    for vector, piece in zip(vectors, pieces, strict=True):
        if piece.text and (tokens := _model_tokens(piece, tokenizer, vocabulary)):
            vector[:] = table[[vocabulary[token] for token in tokens]].mean(axis=0)
    return vectors


def _model_tokens(piece: _Piece, tokenizer: Any, vocabulary: Collection[str]) -> list[str]:
    spell = tokenizer.convert_tokens_to_string
    if not piece.starts_word:
        # Tokenising would treat it as the start of a word.
        if f"##{piece.text}" in vocabulary:
            return [f"##{piece.text}"]
        if piece.text in vocabulary and spell([piece.text]) == piece.text:
            return [piece.text]
    tokens = tokenizer.tokenize(f" {piece.text}" if piece.starts_word else piece.text)
    return [token for token in tokens if token != tokenizer.unk_token and spell([token]).strip()]
