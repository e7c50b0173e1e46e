"""A policy from a batch without targets writes what it would with them."""

import pytest
import torch
from fairseq.tasks.translation import TranslationTask

from dorb_fairseq.decoding.beam import Beam
from dorb_fairseq.errors import DorbError
from tests import toy
from tests.pretrained.conftest import pretrained  # noqa: F401
from tests.tasks import test_speech
from tests.tasks.test_languages import data as multilingual_data  # noqa: F401

MULTILINGUAL = f"{toy.TRANSFORMER} --task translation_multi_simple_epoch --lang-pairs en-de"
STOCK = {
    "translation": toy.TRANSFORMER,
    "mBART": f"{toy.MBART} {toy.MBART_TASK}",
    "mBART with BOS": f"{toy.MBART} {toy.MBART_TASK} --prepend-bos",
    "no tags": MULTILINGUAL,
    "opening tag": f"{MULTILINGUAL} --decoder-langtok --encoder-langtok src",
    "starting tag": f"{MULTILINGUAL} --decoder-langtok --lang-tok-replacing-bos-eos",
}


def without_targets(batch):
    net_input = {name: x for name, x in batch["net_input"].items() if name != "prev_output_tokens"}
    return {**batch, "net_input": net_input, "target": None}


def decoded(model, criterion, batch):
    """The forced tokens, greedy, sampled and beam outputs, and the samples' log-probabilities."""
    limits = torch.arange(len(batch["id"])) % 3 + 5
    generator = torch.Generator().manual_seed(0)
    policy = criterion.sampler.policy(model.eval(), batch, generator, limits=limits)
    outputs = [policy.greedy(), policy.beam_search(Beam(beam=3)), policy.sample(2)]
    return [policy.rules.forced, *(x.tokens for x in outputs), policy.rescore(outputs[-1]).whole()]


def assert_targets_change_nothing(model, criterion, batch):
    alone = without_targets(batch)
    results = (decoded(model, criterion, x) for x in (alone, batch))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    found, expected = (
        [(e.source, e.lang) for e in criterion.codec.examples(x)] for x in (alone, batch)
    )
    assert found == expected


@pytest.mark.parametrize("flags", STOCK.values(), ids=STOCK)
def test_stock_tasks(copy_data, flags):
    assert_targets_change_nothing(*toy.build(copy_data, f"{flags} --criterion scst"))


def test_bos_is_forced_if_the_training_targets_open_with_it(tmp_path):
    pairs = [(x, f"<s> {y}") for x, y in toy.copy_pairs(8, seed=0)]
    data = toy.binarize(tmp_path, {"train": pairs, "valid": pairs})
    model, criterion, batch = toy.build(data, f"{toy.BART} --criterion scst")
    assert (batch["target"][:, 0] == criterion.codec.dictionary.bos()).all()
    assert_targets_change_nothing(model, criterion, batch)


@pytest.mark.parametrize("has_tags", [False, True])
def test_speech_to_text(tmp_path, has_tags):
    data = test_speech.write_corpus(tmp_path, has_tags)
    model, criterion, batch = toy.build(data, f"{test_speech.MODEL} --criterion scst")
    assert_targets_change_nothing(model, criterion, batch)
    assert criterion.codec.length_limits(without_targets(batch), 1.5, 10).tolist() == [200] * 4


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_pretrained_models_and_bare_tokens(pretrained, kind):  # noqa: F811
    made = pretrained(kind)
    model, criterion, batch = toy.build(made.data, f"{made.flags} --criterion scst")
    assert_targets_change_nothing(model, criterion, batch)
    bare = inference_batch(criterion.task)
    assert "examples" not in bare
    sources = dict(zip(bare["id"].tolist(), criterion.codec.examples(bare), strict=True))
    assert [sources[i].source for i in range(6)] == [x for x, _ in toy.copy_pairs(6, seed=6)]


def test_a_prepared_split_without_references(wmt_data):
    model, criterion, valid = toy.build(wmt_data, f"--task wmt {toy.TRANSFORMER} --criterion scst")
    criterion.task.load_dataset("test")  # the same sources
    test = whole(criterion.task.dataset("test"))
    assert test["target"] is None
    torch.testing.assert_close(decoded(model, criterion, test), decoded(model, criterion, valid))
    limits = criterion.codec.length_limits(test, 2, 3)
    assert limits.equal(2 * test["net_input"]["src_lengths"] + 3)


def whole(dataset):
    return dataset.collater([dataset[index] for index in range(len(dataset))])


def inference_batch(task, end=None):
    """The validation sources up to `end`, as `fairseq-interactive` would batch them."""
    dataset = task.dataset("valid")
    sources = [dataset[index]["source"][:end] for index in range(len(dataset))]
    return whole(task.build_dataset_for_inference(sources, list(map(len, sources))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_flags", "task", "end"), [(toy.TRANSFORMER, "", None), (toy.MBART, toy.MBART_TASK, -1)]
)
def test_outputs_are_those_of_fairseq_generate(copy_data, tmp_path, model_flags, task, end):
    flags = f"{model_flags} {task}"
    checkpoint = toy.train(copy_data, tmp_path, f"{flags} --lr 5e-3 --dropout 0 --max-update 120")
    model, criterion, _ = toy.build(copy_data, f"{flags} --criterion scst")
    model.load_state_dict(torch.load(checkpoint)["model"])
    batch = inference_batch(criterion.task, end)  # mBART's task appends the tag itself
    examples = criterion.codec.examples(batch)
    assert not any(example.references for example in examples)
    policy = criterion.sampler.policy(model.eval(), batch, limits=torch.full_like(batch["id"], 9))
    for beam, outputs in ((1, policy.greedy()), (3, policy.beam_search(Beam(beam=3)))):
        texts = criterion.codec.texts(outputs.tokens, examples)
        expected = toy.generate(copy_data, checkpoint, f"{task} --beam {beam} --max-len-b 9")
        assert any(texts)
        assert dict(zip(batch["id"].tolist(), texts, strict=True)) == expected


def test_several_target_languages_are_refused(multilingual_data):  # noqa: F811
    flags = f"{MULTILINGUAL},en-fr --decoder-langtok --criterion scst"
    model, criterion, batch = toy.build(multilingual_data, flags)
    with pytest.raises(DorbError, match="which of de, fr to write"):
        criterion.sampler.policy(model, without_targets(batch))
    with pytest.raises(DorbError, match="which of de, fr to write"):
        criterion.codec.examples(without_targets(batch))


def test_without_training_data_only_the_plain_task_is_known(tmp_path):
    pairs = toy.copy_pairs(8, seed=0)
    data = toy.binarize(tmp_path, {"train": pairs, "valid": pairs})
    for path in data.glob("train.*"):
        path.unlink()
    flags = f"{toy.TRANSFORMER} -s en -t de --criterion scst"
    assert_targets_change_nothing(*toy.build(data, flags))

    model, criterion, batch = toy.build(data, flags)
    criterion.task.__class__ = type("OwnTask", (TranslationTask,), {})
    with pytest.raises(DorbError, match="OwnTask has no training targets"):
        criterion.sampler.policy(model, without_targets(batch))


def test_a_reference_prefix_needs_references(copy_data):
    model, criterion, batch = toy.build(copy_data, f"{toy.TRANSFORMER} --criterion scst")
    with pytest.raises(DorbError, match="task with target sentences"):
        criterion.sampler.policy(model, without_targets(batch), given=1)
