"""A SentencePiece vocabulary, which can spell any text."""

import io
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import sentencepiece

from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes
from dorb_fairseq.prepared.vocabulary import EOS, SPECIALS, UNK, Losses, Vocabulary
from dorb_fairseq.text.normalise import tidy_spaces

MODEL_FILE = "sentencepiece.model"

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
# No piece of a dictionary holds other white space than ▁, which stands for a space.
_ONLY_IN_BYTES = re.compile(r"([^\S ]|▁)")
_UNKNOWN = re.compile(" ? ⁇  ?")
# Appended to a model's protocol buffer, this sets two fields of its `normalizer_spec` to false:
# `add_dummy_prefix` and `remove_extra_whitespaces`.
_SPACES_AS_GIVEN = b"\x1a\x04\x18\x00\x20\x00"


class PieceVocabulary(Vocabulary):
    kind = "pieces"

    def __init__(self, model: bytes, is_lossless: bool = False) -> None:
        self._model = sentencepiece.SentencePieceProcessor()
        self._model.load_from_serialized_proto(model)
        self._verbatim = sentencepiece.SentencePieceProcessor(model_proto=model + _SPACES_AS_GIVEN)
        # Most models put a space of their own before a text, and a few put it after.
        padded = self._model.normalize("a")
        self._before, self._after = " " * padded.startswith("▁"), " " * padded.endswith("▁")
        self._has_bytes = self._model.is_byte(self._model.piece_to_id("<0x0A>"))
        self._is_lossless = is_lossless
        self._losses = Losses(self._round_trip)
        pieces = self._model.id_to_piece(list(range(len(self._model))))
        self.symbols = [
            piece
            for i, piece in enumerate(pieces)
            if not (self._model.is_control(i) or self._model.is_unknown(i) or piece in SPECIALS)
            # fairseq splits at any white space, so such a piece would break the dictionary file.
            and piece == tidy_spaces(piece)
        ]
        numbers = {symbol: i for i, symbol in enumerate(self.symbols, len(SPECIALS))}
        self._fairseq_ids = [numbers.get(piece, UNK) for piece in pieces]
        self._names = [*SPECIALS, *self.symbols]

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
        return cls(model.getvalue(), is_lossless=True)

    def save(self, folder: Path, langs: Iterable[str]) -> None:
        (folder / MODEL_FILE).write_bytes(self._model.serialized_model_proto())
        super().save(folder, langs)

    def ids(self, text: str, source: str = "") -> list[int]:
        return [*map(self._fairseq_ids.__getitem__, self._split(text, int)), EOS]

    def encode(self, text: str) -> str:
        return " ".join(self._names[index] for index in self.ids(text)[:-1])

    def decode(self, tokens: str) -> str:
        if self._concatenates and "<" not in tokens:  # no bytes, nothing unknown: most outputs
            text = _concatenate(tokens)
        else:
            text = self._decode_bytes(tokens)
        text = text.removeprefix(self._before).removesuffix(self._after)
        return text if self.keeps_spacing else tidy_spaces(text)

    def lost_characters(self, text: str, ids: Sequence[int], source: str = "") -> set[str]:
        return set() if self._is_lossless else self._losses.between(text, self._text(ids))

    def flattened(self, text: str) -> str:
        return tidy_spaces(text.replace("▁", " "))

    def spans(self, text: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        if not (self.keeps_spacing and self._has_bytes):
            text = text.replace("▁", " ")
        # For each word in turn, the character that each of its bytes belongs to.
        words = (
            [index for index in range(*word.span()) for _ in text[index].encode()]
            for word in re.finditer("(?<![^ ])[^ ]*" if self.keeps_spacing else "[^ ]+", text)
        )
        owners: list[int] = []
        for piece in self._split(text, str):
            if piece.startswith("▁") or not spans:
                owners = next(words, [])
            size = 1 if _BYTE.fullmatch(piece) else len(piece.lstrip("▁").encode())
            held, owners = owners[:size], owners[size:]
            spans.append((held[0], held[-1] + 1) if held else (0, 0))
        return spans

    def _split(self, text: str, kind: type) -> list[Any]:
        """The model's own pieces, by name if `kind` is `str`, and by number if it is `int`."""
        flat = self.flattened(text)
        if flat == text or not self.keeps_spacing:
            return self._model.encode(flat, out_type=kind)
        text = self._before + text + self._after
        if not self._has_bytes:
            return self._verbatim.encode(_ONLY_IN_BYTES.sub(" ", text), out_type=kind)
        pieces: list[Any] = []
        for index, part in enumerate(_ONLY_IN_BYTES.split(text)):
            if index % 2:
                names = [f"<0x{byte:02X}>" for byte in part.encode()]
                pieces += names if kind is str else self._model.piece_to_id(names)
            elif part:
                pieces += self._verbatim.encode(part, out_type=kind)
        return pieces

    def _decode_bytes(self, tokens: str) -> str:
        plain = tokens.replace("<0x0A>", "\n").replace("<0x09>", "\t")  # the commonest
        if self._concatenates and "<" not in plain:
            return _concatenate(plain)
        text = self._verbatim.decode_pieces(tokens.split())
        if SPECIALS[UNK] in tokens:  # which SentencePiece prints with spaces of its own
            return _UNKNOWN.sub(" ⁇ ", text).removesuffix(" ")
        return text

    def _text(self, ids: Sequence[int]) -> str:
        return self.decode(" ".join(map(self._names.__getitem__, ids[:-1])))

    def _round_trip(self, text: str) -> str:
        return self._text(self.ids(text))

    @cached_property
    def _concatenates(self) -> bool:
        """A model from elsewhere may have rules that rewrite what it decodes."""
        plain = [symbol for symbol in self.symbols if "<" not in symbol]
        return _concatenate(" ".join(plain)) == self._verbatim.decode_pieces(plain)


def _concatenate(tokens: str) -> str:
    return tokens.replace(" ", "").replace("▁", " ")
