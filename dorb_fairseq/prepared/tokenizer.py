"""A pretrained model's own vocabulary, with its own numbering and special tokens."""

import hashlib
import json
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.vocabulary import BESIDE_ADDED_TOKENS, Losses, Vocabulary
from dorb_fairseq.pretrained import load_tokenizer
from dorb_fairseq.text.normalise import tidy_spaces

logger = logging.getLogger(__name__)


TOKENIZER_FOLDER = "tokenizer"

_ODD_SPACE = re.compile(r"[^\S ]")

_NLLB_TAG = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")
_SAME_LANGUAGE = 5  # langcodes' distance between two regions. A related language is further.


class TokenizerVocabulary(Vocabulary):
    """Its `symbols` include the special ones, so that each one's index is the model's id."""

    kind = "pretrained"
    symbols: list[str]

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
        self.prefix, self._spellings = prefix.strip(" "), spellings or {}
        self.symbols = _symbols(tokenizer)
        self._find_roles(name)
        self._numbers = {symbol: index for index, symbol in enumerate(self.symbols)}
        self._space = "▁" if "▁" in self._numbers else "Ġ"  # SentencePiece's, or byte-level
        # A byte-level tokenizer can be told to read "</s>" as text. For others we spell it out.
        self.splits_controls = tokenizer.is_fast and self._space == "Ġ"
        self._controls = self._find_controls()
        self._printed = {x: [i] for x, i in self._numbers.items() if i not in self._controls}
        added = tokenizer.added_tokens_decoder
        self._added_numbers = {token.content: index for index, token in added.items()}
        self._backend = tokenizer.backend_tokenizer if tokenizer.is_fast else None
        spelled = [added[index] for index in added.keys() & self._controls]
        if self.splits_controls:
            self._backend, spelled = _with_special(self._backend, self._controls), []
        self._spelled = _pattern(spelled)
        self._added = _pattern([*spelled, *(added[x] for x in added.keys() - self._controls)])
        # In a source, T5's <sep> stands for the space before it too, and is printed as ▁<sep>.
        self.source_symbols = list(self.symbols)
        for text in filter(self._takes_in_a_space, self.added_text):
            index = self._added_numbers[text]
            self.source_symbols[index] = symbol = self._space + self.symbols[index]
            self._printed.setdefault(symbol, [*self._spell(self._space), index])
        self._before = ""  # any space that a round trip adds before a text; measured next
        self._before = " " * self._round_trip("a").startswith(" ")
        self._losses = Losses(self._round_trip)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.tokenizer)

    @property
    def added_text(self) -> set[str]:
        """The added tokens that are part of a text, such as <sep>, whether or not special."""
        return {text for text, index in self._added_numbers.items() if index not in self._controls}

    def with_prefix(self, source: str) -> str:
        return " ".join(filter(None, (self.prefix, source)))

    def source_ids(self, text: str, source: str = "") -> list[int]:
        """The tokenizer's own, even where they lack a space before an added token.

        The model was pretrained on those, and reads them again once it is exported.
        """
        body = self._body("text", self.with_prefix(text), self._spelled)
        return [*self._source_opening, *body, self.eos]

    def ids(self, text: str, source: str = "") -> list[int]:
        return [*self.opening, *self._body("text_target", text, self._added), self.eos]

    def encode(self, text: str) -> str:
        return " ".join(self.symbols[index] for index in self.source_ids(text)[:-1])

    def decode(self, tokens: str) -> str:
        """As the exported model's users read it: without control tokens, the unknown one too."""
        text = self._text(index for x in tokens.split() for index in self._printed.get(x, ()))
        return text if self.keeps_spacing else tidy_spaces(text)

    def readable(self, symbol: str) -> str:
        """A symbol as SentencePiece would spell it. Byte-level ones have their own alphabet."""
        if "▁" in symbol or symbol not in self._printed:
            return symbol
        return self.tokenizer.decode(self._printed[symbol]).replace(" ", "▁") or symbol

    def lost_characters(self, text: str, ids: Sequence[int], source: str = "") -> set[str]:
        return self._losses.between(self._respell(text), self._text(ids))

    def lost_in_source(self, text: str, ids: Sequence[int], source: str = "") -> set[str]:
        if not self._added.search(text):
            return self.lost_characters(text, ids)
        exact = self._body("text", text, self._added)
        lost = self.lost_characters(text, exact)
        if self.decode(" ".join(self.source_symbols[x] for x in ids)) != self._text(exact):
            lost.add(BESIDE_ADDED_TOKENS)
        return lost

    def spans(self, text: str) -> list[tuple[int, int]]:
        raise DorbError("this model needs a folder that was prepared without --hf-tokenizer")

    def save(self, folder: Path, langs: Iterable[str]) -> None:
        self.tokenizer.save_pretrained(folder / TOKENIZER_FOLDER)

    def __len__(self) -> int:
        return len(self.symbols)

    def _find_roles(self, name: str) -> None:
        tokenizer = self.tokenizer
        self.eos = tokenizer.eos_token_id
        self._source_opening = self._opening(name, "text")
        self.opening = self._opening(name, "text_target")  # BOS or a language tag, if any
        # GPT-2 has one token for all these roles, and fairseq must tell the others from EOS.
        self.pad = tokenizer.pad_token_id
        if self.pad in (None, self.eos):
            self.pad = self._add_padding()
        self.unk, self.bos = (
            self.pad if index in (None, self.eos) else index
            for index in (tokenizer.unk_token_id, tokenizer.bos_token_id)
        )

    def _add_padding(self) -> int:
        self.symbols.append(f"<id:{len(self.symbols)}>")
        return len(self.symbols) - 1

    def _respell(self, text: str) -> str:
        for marker, spelling in self._spellings.items():
            if spelling.strip():
                text = text.replace(marker, spelling)
            else:  # a break, which takes the place of the spaces around the marker too
                text = re.sub(f" ?{re.escape(marker)} ?", spelling or " ", text)
        return text

    def _takes_in_a_space(self, added: str) -> bool:
        return self._tokenize("text", f"a {added}") == self._tokenize("text", f"a{added}")

    def _body(self, side: str, text: str, spaced_tokens: re.Pattern[str]) -> list[int]:
        text = self._respell(text)
        if not self.keeps_spacing:
            return self._tokenize(side, tidy_spaces(text))
        # T5 would join the words around a vertical tab. What it cannot write becomes a space.
        text = _ODD_SPACE.sub(lambda x: x[0] if self._losses.survives(x[0]) else " ", text)
        return self._spaced_as_given(side, *spaced_tokens.split(text))

    def _spaced_as_given(self, side: str, plain: str, *rest: str) -> list[int]:
        """For plain texts with an added token between each two.

        Left to itself, a tokenizer may drop the space before such a token, and put one after it.
        """
        ids = self._tokenize(side, plain)
        for added, after in zip(rest[::2], rest[1::2], strict=True):
            if plain.endswith(" ") and not (ids and self.symbols[ids[-1]].endswith(self._space)):
                ids += self._printed.get(self._space, [])  # ByT5 has no such mark, and drops none
            index = self._added_numbers[added]
            ids += self._spell(added) if index in self._controls else [index]
            plain, tokens = after, self._tokenize(side, after)
            first = self.symbols[tokens[0]] if tokens else ""
            if first.startswith(self._space) and not plain.startswith(" "):
                tokens[:1] = self._spell(first[1:])
            ids += tokens
        return ids

    def _spell(self, token: str) -> list[int]:
        """Its own id if a text may hold it, and otherwise those of its characters."""
        return self._printed.get(token) or [self._printed.get(x, [self.unk])[0] for x in token]

    def _tokenize(self, side: str, text: str) -> list[int]:
        if self._backend and self.keeps_spacing:  # several times faster than through transformers
            self._backend.encode_special_tokens = self.splits_controls  # transformers resets it
            ids = self._backend.encode(text, add_special_tokens=False).ids
        else:
            ids = self.tokenizer(**{side: text}, add_special_tokens=False, verbose=False).input_ids
        ends = (self.pad, self.eos, self.bos)  # Nothing in a user's text may end it.
        return [self.unk if index in ends else index for index in ids]

    def _text(self, ids: Iterable[int]) -> str:
        ids = [index for index in ids if index not in self._controls]
        text = (self._backend or self.tokenizer).decode(ids, skip_special_tokens=False)
        return text.removeprefix(self._before)

    def _round_trip(self, text: str) -> str:
        return self._text(self._spaced_as_given("text_target", *self._added.split(text)))

    def _find_controls(self) -> set[int]:
        """Tokens that are no part of any text. Text that looks like one is spelled out."""
        tokenizer = self.tokenizer
        names = _language_tags(tokenizer)
        # bart-large-cnn has no weights for its <mask>.
        if (mask := tokenizer.mask_token) and set(mask) <= self._numbers.keys():
            names.append(mask)
        roles = (self.pad, self.eos, self.bos, self.unk, *self.opening, *self._source_opening)
        garbled = (  # A byte-level tokenizer takes the é of an added word for a byte.
            index
            for text, index in tokenizer.get_added_vocab().items()
            if self.splits_controls
            and index >= tokenizer.vocab_size
            and tokenizer.decode([index]) != text
        )
        return {*roles, *tokenizer.convert_tokens_to_ids(names), *garbled}

    def _opening(self, name: str, side: str) -> Sequence[int]:
        ids, longer = (self.tokenizer(**{side: text}).input_ids for text in ("", "a"))
        if self.eos is not None and longer[: len(ids)] == ids:  # GPT-2 leaves the end to its user
            ids.append(self.eos)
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
    # The clean-up would turn "on .NET" into "on.NET". The setting is saved with the tokenizer.
    load = partial(load_tokenizer, name, clean_up_tokenization_spaces=False)
    tokenizer = load()
    # A multilingual one that names no languages would take both for English.
    if not hasattr(tokenizer, "tgt_lang") or tokenizer.init_kwargs.get("tgt_lang"):
        return tokenizer
    if not langs:
        raise DorbError(
            f"{name} is multilingual: load its tokenizer with src_lang and tgt_lang, "
            "and save it in a folder"
        )
    source, target = (_language_tag(tokenizer, name, lang) for lang in langs)
    logger.info("sources open with the tag %s, and targets with %s", source, target)
    return load(src_lang=source, tgt_lang=target)


def _with_special(backend: Any, controls: Collection[int]) -> Any:
    """One whose special tokens are just these, so that it still reads other added ones whole."""
    added = backend.get_added_tokens_decoder()
    if all(token.special == (index in controls) for index, token in added.items()):
        return backend  # a copy takes a second
    saved = json.loads(backend.to_str())
    for token in saved["added_tokens"]:
        token["special"] = token["id"] in controls
    return backend.from_str(json.dumps(saved))


def _pattern(tokens: Iterable[Any]) -> re.Pattern[str]:
    """Splits a text where the tokenizer does, and keeps the tokens between the parts."""
    forms = (
        (r"(?<!\w){}(?!\w)" if token.single_word else "{}").format(re.escape(token.content))
        for token in sorted(tokens, key=lambda token: -len(token.content))
    )
    return re.compile(f"({'|'.join(forms) or '(?!)'})")


def _symbols(tokenizer: Any) -> list[str]:
    """A name for each id. fairseq splits on white space, so a token with any goes by its number."""
    tokens = {index: token for token, index in tokenizer.get_vocab().items()}
    return [
        token if (token := tokens.get(index, "")).split() == [token] else f"<id:{index}>"
        for index in range(max(tokens) + 1)
    ]


def _language_tags(tokenizer: Any) -> list[str]:
    listed = getattr(tokenizer, "lang_code_to_id", None)
    return list(listed or filter(_NLLB_TAG.fullmatch, tokenizer.get_added_vocab()))


def _language_tag(tokenizer: Any, name: str, lang: str) -> str:
    """A multilingual tokenizer's tag for a language: `de` is `de_DE` or `deu_Latn`."""
    import langcodes

    tags = _language_tags(tokenizer)
    if langcodes.tag_is_valid(lang):
        tag = langcodes.closest_supported_match(lang, tags, _SAME_LANGUAGE)
        if tag:
            return tag
    raise DorbError(
        f"{name} is multilingual, and has no tag for the language {lang!r}: "
        f"give a --source-lang and a --target-lang such as {' or '.join(tags[:2])}"
    )
