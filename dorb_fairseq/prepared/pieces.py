"""A SentencePiece vocabulary, which can spell any text."""

import io
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import sentencepiece

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes
from dorb_fairseq.prepared.vocabulary import EOS, SPECIALS, UNK, Vocabulary, tidy_spaces

MODEL_FILE = "sentencepiece.model"

_WORD = re.compile(r"[^ ▁]+")
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class PieceVocabulary(Vocabulary):
    kind = "pieces"

    def __init__(self, model: bytes) -> None:
        self._model = sentencepiece.SentencePieceProcessor()
        self._model.load_from_serialized_proto(model)
        pieces = self._model.id_to_piece(list(range(len(self._model))))
        self.symbols = [
            piece
            for i, piece in enumerate(pieces)
            if not (self._model.is_control(i) or self._model.is_unknown(i) or piece in SPECIALS)
            # Such a piece is never used, and would break the dictionary file.
            and piece == tidy_spaces(piece)
        ]
        numbers = {symbol: i for i, symbol in enumerate(self.symbols, len(SPECIALS))}
        self._fairseq_ids = [numbers.get(piece, UNK) for piece in pieces]

    @classmethod
    def load(cls, path: Path) -> "PieceVocabulary":
        with open_bytes(path) as file:
            try:
                return cls(file.read())
            except RuntimeError as error:
                raise DorbError(f"{path} is not a SentencePiece model") from error

    @classmethod
    def train(
        cls, texts: Iterable[str], max_size: int, markers: Sequence[str]
    ) -> "PieceVocabulary":
        """Learns up to `max_size` symbols. Each marker is one piece, with the space before it."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(tidy_spaces, texts),
                model_writer=model,
                model_type="bpe",
                vocab_size=max_size,
                hard_vocab_limit=False,
                user_defined_symbols=[f"▁{marker}" for marker in markers],
                # Outputs are scored against raw references, so every character must survive.
                normalization_rule_name="identity",
                byte_fallback=True,
                bos_id=0,
                pad_id=1,
                eos_id=EOS,
                unk_id=UNK,
                num_threads=1,
                minloglevel=2,
            )
        except RuntimeError as error:
            needed = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
            advice = f"the text's characters alone need {needed[1]}" if needed else error
            raise DorbError(
                f"cannot learn a vocabulary of --vocab-size {max_size}: {advice}"
            ) from error
        return cls(model.getvalue())

    def save(self, folder: Path, langs: Iterable[str]) -> None:
        (folder / MODEL_FILE).write_bytes(self._model.serialized_model_proto())
        super().save(folder, langs)

    def ids(self, text: str, source: str = "") -> list[int]:
        return [*(self._fairseq_ids[i] for i in self._model.encode(tidy_spaces(text))), EOS]

    def encode(self, text: str) -> str:
        return " ".join(self._model.encode(tidy_spaces(text), out_type=str))

    def decode(self, tokens: str) -> str:
        """Plain text on one line, even if the pieces spell a line feed or half a character."""
        if self._concatenates and "<" not in tokens:  # no bytes, nothing unknown: most outputs
            return _concatenate(tokens)
        return self._decode_slowly(tokens)

    @cached_property
    def _concatenates(self) -> bool:
        """A model from elsewhere may have rules that rewrite what it decodes."""
        everything = " ".join(symbol for symbol in self.symbols if "<" not in symbol)
        return _concatenate(everything) == self._decode_slowly(everything)

    def _decode_slowly(self, tokens: str) -> str:
        return tidy_spaces(self._model.decode_pieces(tokens.split()).replace("\0", ""))

    def spans(self, text: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        # For each word in turn, the character that each of its bytes belongs to.
        words = (
            [index for index in range(*word.span()) for _ in text[index].encode()]
            for word in _WORD.finditer(text)
        )
        owners: list[int] = []
        for piece in self._model.encode(text, out_type=str):
            if piece.startswith("▁") or not spans:
                owners = next(words, [])
            size = 1 if _BYTE.fullmatch(piece) else len(piece.lstrip("▁").encode())
            held, owners = owners[:size], owners[size:]
            spans.append((held[0], held[-1] + 1) if held else (0, 0))
        return spans


def _concatenate(tokens: str) -> str:
    return tidy_spaces(tokens.replace(" ", "").replace("▁", " "))
