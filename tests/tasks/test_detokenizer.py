"""Reading a batch at once gives what reading each row would."""

from types import SimpleNamespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.tasks.detokenizer import RowReader, Spelling, build_detokenizer, printed_pieces

WORDS = ["a", "é", "中", "😀", "\ud800", "\xa0", "b c", "\n", ".", "<0xC3>", "<0xA4>", "<0x20>"]
SENTENCEPIECE = [*WORDS, "▁", "▁a", "▁▁b▁"]


class Backwards(SentencepieceBPE):
    def decode(self, pieces):
        return super().decode(" ".join(reversed(pieces.split(" "))))


SETUPS = {
    "guessed SentencePiece": (SENTENCEPIECE, None, None),
    "named SentencePiece": (SENTENCEPIECE, SentencepieceBPE, None),
    "later steps": (SENTENCEPIECE, None, SimpleNamespace(decode=" [{}] ".format)),
    "another decoder": (SENTENCEPIECE, Backwards, None),
    "subword-nmt": ([*WORDS, "a@@", "@@", "@"], None, None),
    "whole words": ([*WORDS, "x", "y", "z"], None, None),
}


@pytest.mark.parametrize(("symbols", "bpe", "tokenizer"), SETUPS.values(), ids=SETUPS)
def test_a_batch_reads_as_its_rows_do(symbols, bpe, tokenizer):
    dictionary = Dictionary()
    for symbol in symbols:
        dictionary.add_symbol(symbol)
    bpe = bpe and object.__new__(bpe)  # decoding needs no model file
    detokenize = build_detokenizer(dictionary, bpe, tokenizer, "en")
    read = RowReader(detokenize, printed_pieces(dictionary, ()))

    @given(st.lists(st.lists(st.integers(0, 18), min_size=7, max_size=7), min_size=1, max_size=4))
    def check(rows):
        texts = [detokenize(" ".join(dictionary[t] for t in row if t > 2)) for row in rows]
        assert read(torch.tensor(rows), ["en"] * len(rows)) == texts

    check()


@pytest.mark.parametrize("token", [-1, 2])
def test_a_token_outside_the_dictionary_is_an_error(token):
    with pytest.raises(IndexError, match="outside the dictionary"):
        Spelling(["a", "b"])(torch.tensor([[1, token]]))
