"""A generated corpus of made-up names, in each task's format, and a tiny model for each."""

import json
import random
from types import SimpleNamespace

import pytest
import torch
from fairseq import tasks

from dorb_fairseq.cli import main
from tests import toy
from tests.tiny_pipeline import save_pipeline

SMALL = "--embed-dim 24 --encoder-hidden-size 24 --decoder-hidden-size 24 --dropout 0"


def name_rows(count, seed):
    """Two names that occur once, so only copying can write them, and a word or none."""
    rng = random.Random(seed)
    names = ("".join(rng.choices("bcdfghaeiou", k=7)).title() for _ in range(2 * count))
    return [(next(names), next(names), "then " * (row % 2)) for row in range(count)]


def as_webnlg(rows):
    entries = "".join(
        f"<entry><modifiedtripleset><mtriple>{who} | {then}homeTown | {where}</mtriple>"
        f"</modifiedtripleset><lex>{where} is home to ({who}).</lex></entry>"
        for who, where, then in rows
    )
    return f"<benchmark><entries>{entries}</entries></benchmark>"


def as_squad(rows):
    paragraphs = []
    for who, where, then in rows:
        context = f"{who} {then}saw {where}."
        asked = {who: f"Who saw {where}?", where: f"What did {who} see?"}
        qas = [
            {"id": a, "question": q, "answers": [{"text": a, "answer_start": context.index(a)}]}
            for a, q in asked.items()
        ]
        paragraphs.append({"context": context, "qas": qas})
    return json.dumps({"data": [{"title": "Names", "paragraphs": paragraphs}]})


def as_cnndm(rows):
    stories = [
        {
            "article": f"So {who} {then}left for {where} at last.",
            "highlights": f"{who} left\nTo {where}",
        }
        for who, where, then in rows
    ]
    return "\n".join(map(json.dumps, stories))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """Random weights, a piece for each letter, and windows of 24 pieces."""
    from transformers import BertConfig, BertModel, BertTokenizerFast

    folder = tmp_path_factory.mktemp("bert")
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "saw", ".", *letters]
    pieces += [f"##{letter}" for letter in letters]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = BertConfig(
        vocab_size=len(pieces), num_hidden_layers=5, max_position_embeddings=24, **sizes
    )
    BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def system(tiny_bert, tmp_path_factory):
    """`system(FORMAT)` has a prepared folder, its task's and model's flags, and `build`."""
    root = tmp_path_factory.mktemp("names")
    spacy = f"--spacy-model {save_pipeline(root / 'spacy')}"
    question = f"question_lstm_small --bert-model {tiny_bert}"
    formats = {
        "webnlg": (as_webnlg, "xml", "", "webnlg", "webnlg_lstm"),
        "squad": (as_squad, "json", spacy, "question_generation", question),
        "cnndm": (as_cnndm, "jsonl", "", "summarization", "pointer_generator_small"),
    }

    def make(name, preparing="--vocabulary words --vocab-size 18"):
        write, suffix, options, task_name, arch = formats[name]
        data = root / f"{name}{preparing}".replace(" ", "")
        if not data.exists():
            for split, count in (("train", 160), ("valid", 4)):
                (root / f"{split}.{suffix}").write_text(write(name_rows(count, seed=count)))
            splits = f"--train {root}/train.{suffix} --valid {root}/valid.{suffix}"
            assert main(f"prepare {name} {splits} {options} {preparing} --out {data}".split()) == 0
        flags = f"--task {task_name} --arch {arch} {SMALL}"

        def build(more="", arch=None):
            args = toy.parse(
                data, f"--task {task_name} {arch} {more}" if arch else f"{flags} {more}"
            )
            torch.manual_seed(0)
            task = tasks.setup_task(args)
            model = task.build_model(args)
            return task, model, task.build_criterion(args), toy.validation_batch(task)

        return SimpleNamespace(data=data, task=task_name, flags=flags, build=build)

    return make
