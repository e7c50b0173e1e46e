import json
import pickle

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from dorb_fairseq.corpora.questions import ENTITY_TAGS, POS_TAGS
from dorb_fairseq.errors import DorbError
from dorb_fairseq.models.question import FrozenBert
from tests import toy


def typed_batch(task, lines):
    dataset = task.build_dataset_for_inference(*task.get_interactive_tokens_and_lengths(lines, str))
    return dataset.collater([dataset[index] for index in range(len(lines))])["net_input"]


def test_a_word_gets_the_mean_of_its_pieces_over_the_last_four_layers(tiny_bert):
    inputs = AutoTokenizer.from_pretrained(tiny_bert)("Bob saw.", return_tensors="pt")
    layers = AutoModel.from_pretrained(tiny_bert)(**inputs, output_hidden_states=True).hidden_states
    _, b, o, b2, saw, stop, _ = torch.stack(layers[2:]).sum(0)[0]
    spans = torch.tensor([[[0, 3], [4, 7], [7, 8], [0, 0]]] * 2)
    found = FrozenBert(str(tiny_bert))(["a longer text", "Bob saw."], spans)[1]
    torch.testing.assert_close(found, torch.stack([(b + o + b2) / 3, saw, stop, 0 * saw]))


def test_a_text_longer_than_berts_window_is_read_to_its_end(tiny_bert):
    spans = torch.tensor([[[4 * word, 4 * word + 3] for word in range(60)]])
    assert FrozenBert(str(tiny_bert))(["saw " * 60], spans).any(-1).all()


def test_each_token_has_the_tags_of_its_word(system):
    task, *_ = system("squad").build()
    inputs = typed_batch(task, ["At <answer>Oak Mill 3</answer>.", "<answer>A</answer>"])
    # At <answer> Oak Mill 3 </answer> . EOS, and a row that is padded on the left.
    assert inputs["src_answer"].tolist() == [[0, 0, 1, 2, 2, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 0]]
    pos = ["NOUN", "", "NOUN", "NOUN", "NUM", "", "NOUN", ""]
    assert [POS_TAGS[tag] for tag in inputs["src_pos"][0]] == pos
    assert [ENTITY_TAGS[tag] for tag in inputs["src_ner"][0]] == ["", "", "FAC", "FAC"] + [""] * 4
    assert inputs["src_text"][0].split() == ["At", "Oak", "Mill", "3", "."]


def test_pieces_of_other_scripts_keep_their_place(system):
    task, *_ = system("squad", "--vocab-size 330").build()
    inputs = typed_batch(task, ["é塔 <answer>saw</answer> 塔"])
    marked = inputs["src_tokens"][inputs["src_answer"] > 0]
    assert task.vocabulary.decode(task.src_dict.string(marked)) == "saw"


def test_a_spawned_worker_makes_the_same_batches_of_pieces(system):
    task, _, _, batch = system("squad", "--vocab-size 330").build()
    dataset = pickle.loads(pickle.dumps(task.dataset("valid")))
    again = dataset.collater([dataset[index] for index in range(len(dataset))])
    assert again["net_input"]["src_spans"].equal(batch["net_input"]["src_spans"])


def test_bert_is_frozen_and_outside_the_weights(system):
    _, model, criterion, batch = system("squad").build()
    criterion(model, batch)[0].backward()
    assert [name for name in model.state_dict() if "bert" in name] == ["encoder.bert_checksum"]
    assert all(parameter.grad is None for parameter in model.encoder.bert._model.parameters())


def test_a_checkpoint_is_refused_beside_another_bert(system, tiny_bert, tmp_path):
    other = AutoModel.from_pretrained(tiny_bert)
    other.get_input_embeddings().weight.data += 1
    other.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    weights = system("squad").build()[1].half().state_dict()
    system("squad").build()[1].load_state_dict(weights)
    with pytest.raises(DorbError, match="another --bert-model"):
        system("squad").build(f"--bert-model {tmp_path}")[1].load_state_dict(weights)


def test_ways_of_losing_the_answer_are_refused(system):
    with pytest.raises(DorbError, match="--max-words"):
        system("squad").build("--truncate-source")
    with pytest.raises(DorbError, match="fairseq-interactive"):  # as fairseq's hub interface asks
        system("squad").build()[0].build_dataset_for_inference([torch.tensor([5, 2])], [2])


def test_a_stock_transformer_reads_the_marked_answer(system):
    task, model, criterion, batch = system("squad", "--vocab-size 330").build(arch=toy.TRANSFORMER)
    assert criterion(model, batch)[0].isfinite()
    assert (batch["net_input"]["src_tokens"] == task.src_dict.index("▁<answer>")).any(1).all()


def test_missing_tags_and_a_missing_bert_are_named(system, tmp_path):
    untagged = system("squad", "--vocab-size 331")
    path = untagged.data / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["options"]["spacy_model"] = None
    path.write_text(json.dumps(manifest))
    with pytest.raises(DorbError, match="--spacy-model en_core_web_sm"):
        untagged.build()
    _, model, criterion, batch = untagged.build("--pos-embed-dim 0 --ner-embed-dim 0")
    assert criterion(model, batch)[0].isfinite()
    with pytest.raises(DorbError, match="no model folder"):
        system("squad").build(f"--bert-model {tmp_path}/absent")
