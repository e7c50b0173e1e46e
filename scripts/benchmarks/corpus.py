"""Writes a generated translation corpus, as a stock data-bin with 4,000 pieces.

    python -m scripts.benchmarks.corpus --out FOLDER

A sentence is a row of phrases, of which a few are common and most are rare. Each phrase has three
translations. Sentences are about as long as Multi30k's.
"""

import argparse
import random
from collections.abc import Iterator, Mapping
from itertools import accumulate, product
from pathlib import Path
from tempfile import TemporaryDirectory

SIZES = {"train": 16_000, "valid": 1000}
VOCABULARY = 4000
_PHRASES = 1500
_SYLLABLES = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou")]

Pair = tuple[str, str]


def pieces() -> list[str]:
    """As SentencePiece spells them: a full stop, endings, and the starts of words."""
    starts = ["▁" + "".join(pair) for pair in product(_SYLLABLES, repeat=2)]
    random.Random(0).shuffle(starts)
    return [".", *_SYLLABLES, *starts][: VOCABULARY - 4]  # fairseq adds four of its own


def pairs(count: int, seed: int) -> Iterator[Pair]:
    """Sources and targets, in pieces. Every seed draws from the same phrases."""
    rng = random.Random(0)
    starts = [piece for piece in pieces() if piece.startswith("▁")]

    def phrase(words: int) -> str:
        endings = (f" {rng.choice(_SYLLABLES)}" * (rng.random() < 0.2) for _ in range(words))
        return " ".join(rng.choice(starts) + ending for ending in endings)

    lengths = rng.choices([2, 3], k=_PHRASES)
    phrases = [(phrase(words), [phrase(words) for _ in range(3)]) for words in lengths]
    zipf = list(accumulate(rank**-1.5 for rank in range(2, _PHRASES + 2)))
    rng.seed(seed)
    for _ in range(count):
        drawn = rng.choices(phrases, cum_weights=zipf, k=round(rng.lognormvariate(1.57, 0.3)))
        source = [words for words, _ in drawn]
        target = [rng.choices(translations, [6, 3, 1])[0] for _, translations in drawn]
        yield " ".join([*source, "."]), " ".join([*target, "."])


def binarize(splits: Mapping[str, list[Pair]], symbols: list[str], out: Path) -> None:
    """Runs `fairseq-preprocess`, with one dictionary of `symbols` for both sides."""
    from fairseq import options
    from fairseq_cli import preprocess

    with TemporaryDirectory() as scratch:
        dictionary = Path(scratch, "dict.txt")
        dictionary.write_text("".join(f"{symbol} 1\n" for symbol in symbols), "utf-8")
        flags = ["-s=en", "-t=de", "--joined-dictionary", f"--srcdict={dictionary}"]
        for split, rows in splits.items():
            for lang, lines in zip(("en", "de"), zip(*rows, strict=True), strict=True):
                Path(scratch, f"{split}.{lang}").write_text("\n".join(lines), "utf-8")
            flags.append(f"--{split}pref={scratch}/{split}")
        preprocess.main(options.get_preprocessing_parser().parse_args([*flags, f"--destdir={out}"]))
    (out / "preprocess.log").unlink()  # it names the scratch folder, and so differs in every run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    out = parser.parse_args().out
    if out.exists() and any(out.iterdir()):
        parser.error(f"{out} is not empty")
    splits = {name: list(pairs(SIZES[name], seed)) for seed, name in enumerate(SIZES, 1)}
    binarize(splits, pieces(), out)


if __name__ == "__main__":
    main()
