"""A pretrained model's own vocabulary, with its own numbering and special tokens."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.language_tags import language_tag, needs_languages
from dorb_fairseq.prepared.vocabulary import Vocabulary, tidy_spaces
from dorb_fairseq.pretrained import load_tokenizer

logger = logging.getLogger(__name__)

TOKENIZER_FOLDER = "tokenizer"


class TokenizerVocabulary(Vocabulary):
    """Its `symbols` include the special ones, so that each one's index is the model's id."""

    kind = "pretrained"

    def __init__(
        self,
        name: str,
        prefix: str = "",
        spellings: Mapping[str, str] | None = None,
        langs: Sequence[str] = (),
    ) -> None:
        """Sources open with `prefix`. `spellings` gives plain text for a task's markers.

        `langs`, of sources and targets, are for a multilingual tokenizer that names none itself.
        """
        self.tokenizer = tokenizer = _load_for_languages(name, langs)
        self.prefix, self._spellings = tidy_spaces(prefix), spellings or {}
        self.pad, self.eos = tokenizer.pad_token_id, tokenizer.eos_token_id
        self._source_opening = self._opening(name, "text")
        self.opening = self._opening(name, "text_target")  # BOS or a language tag, if any
        self.unk = self.pad if tokenizer.unk_token_id is None else tokenizer.unk_token_id
        self.bos = self.pad if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        self.symbols = _symbols(tokenizer)
        self._numbers = {symbol: index for index, symbol in enumerate(self.symbols)}
        self._controls = {self.pad, self.eos, self.bos}
        self._is_lost: dict[str, bool] = {}

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.tokenizer)

    def source_ids(self, text: str, source: str = "") -> list[int]:
        return [*self._source_opening, *self._body("text", f"{self.prefix} {text}"), self.eos]

    def ids(self, text: str, source: str = "") -> list[int]:
        return [*self.opening, *self._body("text_target", text), self.eos]

    def encode(self, text: str) -> str:
        return " ".join(self.symbols[index] for index in self.source_ids(text)[:-1])

    def decode(self, tokens: str) -> str:
        """As the exported model's users will read it: without special tokens, unknown included."""
        ids = [self._numbers[token] for token in tokens.split() if token in self._numbers]
        return tidy_spaces(self.tokenizer.decode(ids, skip_special_tokens=True).replace("\0", ""))

    def readable(self, symbol: str) -> str:
        """A symbol as SentencePiece would spell it. Byte-level ones have their own alphabet."""
        if "▁" in symbol or symbol not in self._numbers:
            return symbol
        return self.tokenizer.decode([self._numbers[symbol]]).replace(" ", "▁") or symbol

    def lost_characters(self, text: str) -> set[str]:
        """Those that an output could not hold: they come back as others, or not at all."""
        characters = set("".join(self._respell(text).split()))
        for character in characters - self._is_lost.keys():
            back = self.tokenizer.decode(self.ids(f"a{character}a"), skip_special_tokens=True)
            self._is_lost[character] = character not in back
        return set(filter(self._is_lost.get, characters))

    def spans(self, text: str) -> list[tuple[int, int]]:
        raise DorbError("this model needs a folder that was prepared without --hf-tokenizer")

    def save(self, folder: Path, langs: Iterable[str]) -> None:
        self.tokenizer.save_pretrained(folder / TOKENIZER_FOLDER)

    def __len__(self) -> int:
        return len(self.symbols)

    def _respell(self, text: str) -> str:
        for marker, spelling in self._spellings.items():
            text = text.replace(marker, spelling)
        return tidy_spaces(text)

    def _body(self, side: str, text: str) -> list[int]:
        texts = {side: self._respell(text)}
        ids = self.tokenizer(**texts, add_special_tokens=False, verbose=False)["input_ids"]
        # A "</s>" or "<pad>" in a user's text must not end it.
        return [self.unk if index in self._controls else index for index in ids]

    def _opening(self, name: str, side: str) -> Sequence[int]:
        ids = self.tokenizer(**{side: ""})["input_ids"]
        if self.pad in (None, self.eos):
            raise DorbError(f"{name} has no padding token: is it an encoder-decoder model?")
        if ids[-1:] != [self.eos]:
            raise DorbError(f"{name} does not end a text with EOS, as T5, BART and Marian do")
        if getattr(self.tokenizer, "separate_vocabs", False):
            raise DorbError(f"{name} has one vocabulary for each side, and only joint ones work")
        return ids[:-1]


def fingerprint(tokenizer: Any) -> str:
    """Equal for two tokenizers that give every id the same meaning."""
    meanings = [tokenizer.pad_token_id, tokenizer.eos_token_id, _symbols(tokenizer)]
    return hashlib.sha256(json.dumps(meanings).encode()).hexdigest()


def _load_for_languages(name: str, langs: Sequence[str]) -> Any:
    tokenizer = load_tokenizer(name)
    if not needs_languages(tokenizer):
        return tokenizer
    if not langs:
        raise DorbError(
            f"{name} is multilingual: load its tokenizer with src_lang and tgt_lang, "
            "and save it in a folder"
        )
    source, target = (language_tag(tokenizer, name, lang) for lang in langs)
    logger.info("sources open with the tag %s, and targets with %s", source, target)
    return load_tokenizer(name, src_lang=source, tgt_lang=target)


def _symbols(tokenizer: Any) -> list[str]:
    """A name for each id. fairseq splits on white space, so a token with any goes by its number."""
    tokens = {index: token for token, index in tokenizer.get_vocab().items()}
    return [
        token if (token := tokens.get(index, "")).split() == [token] else f"<id:{index}>"
        for index in range(max(tokens) + 1)
    ]
