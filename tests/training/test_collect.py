"""From a policy to its samples and their rewards."""

import pytest
import sacrebleu
import torch
from fairseq.data import Dictionary
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from dorb_fairseq.decoding.policy import Outputs
from dorb_fairseq.rewards import Example
from dorb_fairseq.rewards.base import Shaping
from dorb_fairseq.rewards.function import FunctionReward
from dorb_fairseq.tasks.codec import build_codec
from dorb_fairseq.training.collect import Scorer, collect
from dorb_fairseq.training.stopwatch import Stopwatch
from tests import toy


def test_each_distinct_output_of_an_input_is_scored_once():
    asked = []

    def length(outputs, examples):
        asked.append([(text, e.source) for text, e in zip(outputs, examples, strict=True)])
        return [len(text + e.source) for text, e in zip(outputs, examples, strict=True)]

    dictionary = Dictionary()
    dictionary.encode_line("▁a ▁bb")
    codec = build_codec(TranslationTask(TranslationConfig(), None, dictionary), None, None, "en")
    scorer = Scorer(codec, [FunctionReward("length", length, {})], Shaping(), Stopwatch())
    examples = [Example("x", ["a"]), Example("yyy", ["a"])]
    inputs = torch.tensor([1, 0, 1, 0, 0])
    tokens = torch.tensor([[4, 2, 1], [4, 2, 1], [4, 2, 1], [4, 5, 2], [4, 2, 1]])

    assert scorer.score(Outputs(inputs, tokens), examples).tolist() == [[4], [2], [4], [5], [2]]
    assert asked == [[("a", "yyy"), ("a", "x"), ("a bb", "x")]]
    assert scorer.score(Outputs(inputs[:0], tokens[:0]), examples).shape == (0, 1)


def test_an_experience_has_sacrebleus_score_for_each_sample_and_reward(copy_data):
    flags = f"{toy.TRANSFORMER} --criterion scst --rewards chrf,bleu --samples 3"
    model, criterion, batch = toy.build(copy_data, flags)
    scorer = Scorer(criterion.codec, [*criterion.rewards.by_name.values()], Shaping(), Stopwatch())
    policy = criterion.sampler.policy(model.eval(), batch, for_gradients=True)
    experience = collect(policy, batch, scorer, criterion.update.estimator)

    def scores(tokens, example):
        (text,) = criterion.codec.texts(tokens[None], [example])
        metrics = sacrebleu.sentence_chrf, sacrebleu.sentence_bleu
        return pytest.approx([metric(text, example.references).score / 100 for metric in metrics])

    assert experience.rewards.shape == (12, 3, 2)
    for row, greedy in enumerate(policy.greedy().tokens):
        example = experience.examples[row]
        assert experience.rewards[row].tolist() == [
            scores(x, example) for x in experience.tokens[row]
        ]
        assert experience.extra_rewards[row].tolist() == scores(greedy, example)


def test_a_reward_without_weight_is_not_computed(copy_data, tmp_path):
    (tmp_path / "own.py").write_text("def broken(outputs, _): return 1 / 0")
    flags = f"--criterion scst --rewards chrf,{tmp_path}/own.py:broken --reward-weights 1,0"
    model, criterion, batch = toy.build(copy_data, f"{toy.TRANSFORMER} {flags}")
    criterion(model, batch)
    assert criterion.update.latest[0].reward_names == ("chrf",)
