"""Loads the tokens that a prior ranges over, finds words among them, and tabulates priors."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from tabulate import tabulate
from torch import Tensor

from dorb_fairseq.embeddings import load_embeddings
from dorb_fairseq.errors import DorbError
from dorb_fairseq.files import open_bytes
from dorb_fairseq.objectives.prior import REFERENCE_SHARE, SHARE_RANGE, EmbeddingPrior
from dorb_fairseq.prepared.loading import OF_TOKENIZERS
from dorb_fairseq.prepared.manifest import MANIFEST_FILE, read_manifest
from dorb_fairseq.prepared.pieces import MODEL_FILE, PieceVocabulary
from dorb_fairseq.prepared.tokenizer import TOKENIZER_FOLDER, TokenizerVocabulary
from dorb_fairseq.prepared.vocabulary import dictionary_path


@dataclass(frozen=True)
class Lexicon:
    symbols: Sequence[str]
    counts: Sequence[int]
    embeddings: Tensor  # [V, D]
    encode: Callable[[str], str] | None = None  # from text to pieces, where we know how


def from_vectors(path: Path, size: int, asked: Sequence[str]) -> Lexicon:
    """The first `size` words of a vector file, which lists the commonest first, and `asked`."""
    if not path.is_file():
        raise DorbError(f"{path} is not a vector file; a Hugging Face model needs --data too")
    with open_bytes(path) as file:
        rows = (line.removeprefix(codecs.BOM_UTF8).split(maxsplit=2) for line in file)
        # Skips a header (two numbers). ▁ is stripped, or all words would be read as pieces.
        entries = (row[0] for row in rows if row and not (len(row) == 2 and row[1].isdigit()))
        words = dict.fromkeys(
            word.decode(errors="replace").lstrip("▁") for word in islice(entries, size)
        )
    words |= dict.fromkeys(word.lstrip("▁") for word in asked if word.lower() not in words)
    symbols = list(words)
    return Lexicon(symbols, [1] * len(symbols), _read_embeddings(str(path), symbols))


def from_data(folder: Path, lang: str | None, embeddings: str) -> Lexicon:
    """The target dictionary of a prepared folder or a data-bin."""
    from fairseq.data import Dictionary, data_utils  # slow, and a vector file does without

    if not folder.is_dir():
        raise DorbError(f"there is no folder {folder}")
    if (folder / MANIFEST_FILE).exists():
        manifest = read_manifest(folder)
        if kind := OF_TOKENIZERS.get(manifest.vocabulary):
            symbols = _readable_symbols(kind(str(folder.absolute() / TOKENIZER_FOLDER)))
            return Lexicon(symbols, [1] * len(symbols), _read_embeddings(embeddings, symbols))
        lang = lang or manifest.target_lang
    lang = lang or data_utils.infer_language_pair(str(folder))[1]
    path = dictionary_path(folder, lang) if lang else _joint_dictionary(folder)
    try:
        dictionary = Dictionary.load(str(path))
    except FileNotFoundError as error:
        raise DorbError(f"there is no dictionary {path}") from error
    except Exception as error:  # fairseq raises a bare one for bad encoding
        raise DorbError(f"{path} is not a fairseq dictionary: {error}") from error
    table = _read_embeddings(embeddings, dictionary.symbols)
    return Lexicon(dictionary.symbols, dictionary.count, table, _encoder(folder))


def from_checkpoint(path: Path, folder: Path | None, embeddings: str | None) -> Lexicon:
    """A model's target dictionary, with its decoder's embeddings unless others are named."""
    from fairseq import checkpoint_utils

    from dorb_fairseq import register
    from dorb_fairseq.decoding.adapter import ModelAdapter

    register()
    try:
        (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(
            [str(path)], {"data": str(folder)} if folder else None
        )
    except DorbError:
        raise
    except Exception as error:  # each task has errors of its own
        advice = "" if folder else "; if its data has moved, pass --data"
        raise DorbError(f"cannot load {path}: {error}{advice}") from error
    dictionary, vocabulary = task.target_dictionary, getattr(task, "vocabulary", None)
    is_pretrained = isinstance(vocabulary, TokenizerVocabulary)
    symbols = _readable_symbols(task.vocabulary) if is_pretrained else dictionary.symbols
    if embeddings is None:
        table = ModelAdapter(model).embeddings(len(dictionary))
    else:
        table = _read_embeddings(embeddings, symbols)
    return Lexicon(
        symbols, dictionary.count, table, _encoder(folder or getattr(task, "folder", None))
    )


def _joint_dictionary(folder: Path) -> Path:
    paths = sorted(folder.glob("dict.*.txt"))
    if len({path.read_bytes() for path in paths}) != 1:
        raise DorbError(f"the files in {folder} do not tell the target; pass --target-lang")
    return paths[0]


def _readable_symbols(vocabulary: TokenizerVocabulary) -> list[str]:
    """As training looks them up: `▁boy` for BART's `Ġboy`."""
    return list(map(vocabulary.readable, vocabulary.symbols))


def _read_embeddings(source: str, symbols: Sequence[str]) -> Tensor:
    return torch.from_numpy(load_embeddings(source, symbols))


def _encoder(folder: Path | None) -> Callable[[str], str] | None:
    if folder and (folder / MODEL_FILE).is_file():
        return PieceVocabulary.load(folder / MODEL_FILE).encode
    return None


class PriorView:
    def __init__(self, lexicon: Lexicon, temperature: float | None, share: float | None) -> None:
        self._lexicon, self._counts = lexicon, torch.tensor(lexicon.counts)
        self._numbers = {symbol: number for number, symbol in enumerate(lexicon.symbols)}
        self._prior = EmbeddingPrior(lexicon.embeddings)
        if temperature is not None:
            self._prior.temperature = temperature
        elif share is None or SHARE_RANGE[0] <= share <= SHARE_RANGE[1]:
            self._prior.calibrate(self._counts, share or REFERENCE_SHARE)
        else:
            raise DorbError("--reference-share must be from {} to {}".format(*SHARE_RANGE))

    def paragraphs(self, words: Sequence[str], also: Sequence[str], top: int) -> Iterator[str]:
        """The settings, any notes on the words, and a table for each token of `words`."""
        found = {word: self._find(word) for word in (*words, *also)}
        if not any(found[word][0] for word in words):
            raise DorbError(found[words[0]][1])
        yield f"{len(self._counts):,} tokens; {self._prior.describe(self._counts)}."
        if notes := [note for _, note in found.values() if note]:
            yield "\n".join(f"{note}." for note in notes)
        others = [token for word in also for token in found[word][0]]
        for token in dict.fromkeys(token for word in words for token in found[word][0]):
            yield self._table(token, others, top)

    def _find(self, word: str) -> tuple[list[int], str]:
        """A word's tokens, and what the user should know if they are not simply the word."""
        if (token := self._whole(word)) is not None:
            return [token], ""
        if self._lexicon.encode:
            pieces = [piece for piece in self._lexicon.encode(word).split() if piece != "▁"]
            if pieces and all(piece in self._numbers for piece in pieces):
                note = f"{word!r} is {len(pieces)} pieces, each with its own prior: "
                tokens = [self._numbers[piece] for piece in pieces]
                return tokens, note + " ".join(pieces) if len(pieces) > 1 else ""
        if word in self._numbers:
            return [self._numbers[word]], f"{word!r} is a token only where no space comes before it"
        if (token := self._whole(word.lower())) is not None:
            return [token], f"{word!r} is not one token, so {word.lower()!r} is shown"
        return [], f"{word!r} is not one token of the dictionary: it is several pieces, or unknown"

    def _whole(self, word: str) -> int | None:
        marks_starts = any(symbol.startswith("▁") for symbol in self._numbers)
        is_plain = not word.startswith(("▁", "<"))
        return self._numbers.get(f"▁{word}" if marks_starts and is_plain else word)

    def _table(self, token: int, others: Sequence[int], top: int) -> str:
        prior, symbols = self._prior, self._lexicon.symbols
        if not prior.has_vector[token]:
            return f"{symbols[token]} has no vector, so it keeps all of its prior."
        shares = prior.probabilities(torch.tensor([token]))[0]
        cosines = prior.vectors @ prior.vectors[token]
        # By cosine, as the shares of far tokens round to 0.
        order = cosines.where(prior.has_vector, -2).argsort(descending=True, stable=True)
        ranks = order.argsort() + 1
        shown = {*order[: min(top, int(prior.has_vector.sum()))].tolist(), *others}
        rows = [
            (int(ranks[t]), symbols[t], f"{cosines[t]:.3f}", f"{100 * shares[t]:.3g}%")
            if prior.has_vector[t]
            else ("", symbols[t], "no vector", "0%")
            for t in sorted(shown, key=ranks.__getitem__)
        ]
        table = tabulate(
            rows,
            headers=("rank", "token", "cosine", "share"),
            colalign=("right", "left", "right", "right"),
            disable_numparse=True,
        )
        return f"The prior of {symbols[token]}\n{table}"
