"""From tokens to rewards."""

import torch
from fairseq.data import Dictionary
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from dorb_fairseq.criterions.config import ScstConfig
from dorb_fairseq.criterions.scorer import Scorer
from dorb_fairseq.criterions.stopwatch import Stopwatch
from dorb_fairseq.decoding.policy import Outputs
from dorb_fairseq.rewards import Example
from dorb_fairseq.rewards.function import FunctionReward
from dorb_fairseq.tasks.codec import build_codec


def reader_of(symbols):
    dictionary = Dictionary()
    dictionary.encode_line(" ".join(symbols))
    return build_codec(TranslationTask(TranslationConfig(), None, dictionary), None, None, "en")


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
