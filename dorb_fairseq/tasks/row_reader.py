"""Reads rows of tokens as text, each in its own language."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from fairseq.data.encoders.moses_tokenizer import MosesTokenizer, MosesTokenizerConfig
from torch import Tensor

from dorb_fairseq.tasks.detokenizer import Detokenizer, Step
from dorb_fairseq.text.languages import language_of


class RowReader:
    """Only Moses has rules that differ by language, as for French apostrophes."""

    def __init__(self, detokenizer: Detokenizer, pieces: Sequence[str]) -> None:
        self._detokenizer, self._pieces = detokenizer, pieces
        self._read = None
        if not any(map(_is_moses, detokenizer.steps)):
            self._read = detokenizer.for_tokens(pieces)
        self._by_language: dict[str, Callable[[Tensor], list[str]]] = {}

    def __call__(self, tokens: Tensor, languages: Iterable[str]) -> list[str]:
        """For `tokens` [P, T], and the language of each row."""
        if self._read:
            return self._read(tokens)
        languages = list(languages)
        texts: dict[int, str] = {}
        for lang in set(languages):
            rows = [row for row, own in enumerate(languages) if own == lang]
            texts.update(zip(rows, self._reader_of(language_of(lang))(tokens[rows]), strict=True))
        return [texts[row] for row in range(len(tokens))]

    def _reader_of(self, lang: str) -> Callable[[Tensor], list[str]]:
        if lang not in self._by_language:
            moses = MosesTokenizer(MosesTokenizerConfig(source_lang=lang, target_lang=lang))
            steps = [moses.decode if _is_moses(step) else step for step in self._detokenizer.steps]
            detokenizer = replace(self._detokenizer, steps=steps)
            self._by_language[lang] = detokenizer.for_tokens(self._pieces)
        return self._by_language[lang]


def _is_moses(step: Step) -> bool:
    return isinstance(getattr(step, "__self__", None), MosesTokenizer)
