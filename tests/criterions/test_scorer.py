"""From tokens to rewards: reading a batch at once gives what reading each output would."""

from types import SimpleNamespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from hypothesis import given
from hypothesis import strategies as st

from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.criterions.scorer import Scorer
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.policy import Outputs
from dorb_fairseq.rewards import Example
from dorb_fairseq.rewards.function import FunctionReward
from dorb_fairseq.tasks.codec import build_codec

WORDS = ["a", "é", "中", "😀", "\ud800", "\xa0", "b c", "\n", ".", "<0xC3>", "<0xA4>", "<0x20>"]
SENTENCEPIECE = [*WORDS, "▁", "▁a", "▁▁b▁"]


class Backwards(SentencepieceBPE):
    def decode(self, pieces):
        return super().decode(" ".join(reversed(pieces.split(" "))))


def reader_of(symbols, bpe=None, tokenizer=None, **hooks):
    dictionary = Dictionary()
    for symbol in symbols:
        dictionary.add_symbol(symbol)
    task = SimpleNamespace(
        target_dictionary=dictionary,
        cfg=SimpleNamespace(),
        build_bpe=lambda _: bpe and object.__new__(bpe),  # decoding needs no model file
        build_tokenizer=lambda _: tokenizer,
        **hooks,
    )
    return build_codec(task, None, None, "en")


SETUPS = {
    "guessed SentencePiece": (True, SENTENCEPIECE, {}),
    "named SentencePiece": (True, SENTENCEPIECE, {"bpe": SentencepieceBPE}),
    "later steps": (True, SENTENCEPIECE, {"tokenizer": SimpleNamespace(decode=" [{}] ".format)}),
    "lines": (True, SENTENCEPIECE, {"as_lines": lambda text: text.replace(".", "\n")}),
    "another decoder": (False, SENTENCEPIECE, {"bpe": Backwards}),
    "subword-nmt": (False, [*WORDS, "a@@", "@@", "@"], {}),
    "whole words": (False, [*WORDS, "x", "y", "z"], {}),
}
rows = st.lists(st.lists(st.integers(0, 18), min_size=7, max_size=7), min_size=1, max_size=4)


@pytest.mark.parametrize(("concatenates", "symbols", "options"), SETUPS.values(), ids=SETUPS)
def test_a_batch_reads_as_its_rows_do(concatenates, symbols, options):
    reader = reader_of(symbols, **options)
    assert reader.detokenize.concatenates == concatenates

    @given(rows)
    def check(rows):
        pieces = [" ".join(reader.dictionary[t] for t in row if t > 2) for row in rows]
        texts = list(map(options.get("as_lines", str), map(reader.detokenize, pieces)))
        assert reader.pieces(torch.tensor(rows)) == pieces
        assert reader.texts(torch.tensor(rows), [Example("", [])] * len(rows)) == texts

    check()


def test_slots_are_filled_before_pieces_are_joined():
    reader = reader_of(["▁a", "?"], fill_slots=lambda text, e: text.replace("?", e.source))
    examples = [Example("▁b", []), Example("c", [])]
    assert reader.texts(torch.tensor([[4, 5], [4, 5]]), examples) == ["a b", "ac"]


@pytest.mark.parametrize("token", [-1, 5])
def test_a_token_outside_the_dictionary_is_an_error(token):
    with pytest.raises(IndexError, match="outside the dictionary"):
        reader_of(["a"]).pieces(torch.tensor([[4, token]]))


def test_each_distinct_output_of_an_input_is_scored_once():
    asked = []

    def length(outputs, examples):
        asked.append([(text, e.source) for text, e in zip(outputs, examples, strict=True)])
        return [len(text + e.source) for text, e in zip(outputs, examples, strict=True)]

    examples = [Example("x", ["a"]), Example("yyy", ["a"])]
    rewards = {FunctionReward("length", length, {}): 0.5}
    score = Scorer(reader_of(["▁a", "▁bb"]), examples, rewards, ScstConfig(), Stopwatch())
    inputs = torch.tensor([1, 0, 1, 0, 0])
    tokens = torch.tensor([[4, 2, 1], [4, 2, 1], [4, 2, 1], [4, 5, 2], [4, 2, 1]])

    scores = score(Outputs(inputs, tokens))

    torch.testing.assert_close(scores, torch.tensor([2, 1, 2, 2.5, 1]))
    assert asked == [[("a", "yyy"), ("a", "x"), ("a bb", "x")]]
    assert score(Outputs(inputs[:0], tokens[:0])).shape == (0,)
