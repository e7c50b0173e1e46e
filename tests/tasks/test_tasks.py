import pickle
import xml.etree.ElementTree as ET

import pytest
from fairseq import tasks
from omegaconf import OmegaConf

import dorb_fairseq.tasks  # noqa: F401
from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared import read_examples


def set_up(data, task, **options):
    config = {
        "task": {"_name": task, "data": str(data), **options},
        "dataset": {"train_subset": "train", "dataset_impl": None, "required_seq_len_multiple": 1},
        "common_eval": {"post_process": None},
    }
    return tasks.setup_task(OmegaConf.create(config).task)


def whole_batch(task, split):
    task.load_dataset(split)
    dataset = pickle.loads(pickle.dumps(task.dataset(split)))
    return dataset.collater([dataset[i] for i in range(len(dataset))])


def texts(task, rows):
    return [task.build_bpe(None).decode(task.tgt_dict.string(row.tolist())) for row in rows]


@pytest.mark.parametrize(("split", "file", "kept"), [("train", "train", None), ("valid", "dev", 1)])
def test_rows_carry_all_the_references_of_their_input(sample, webnlg_data, split, file, kept):
    entries = ET.parse(sample / f"{file}.xml").iter("entry")
    references = [[lex.text for lex in entry.iter("lex")] for entry in entries]
    items = [(target, texts) for texts in references for target in texts[:kept]]
    task = set_up(webnlg_data, "webnlg")
    batch = whole_batch(task, split)
    ids, examples = batch["id"].tolist(), batch["examples"]
    assert ids != sorted(ids) == list(range(len(items)))
    rows = zip(texts(task, batch["target"]), (e.references for e in examples), strict=True)
    assert list(rows) == [items[i] for i in ids]
    assert texts(task, batch["net_input"]["src_tokens"]) == [e.source for e in examples]
    assert examples[0].extras["category"] == "Building"
    assert task.dataset(split).collater([]) == {}


def test_references_come_once_for_each_input(sample, webnlg_data):
    entries = ET.parse(sample / "train.xml").iter("entry")
    expected = [[lex.text for lex in entry.iter("lex")] for entry in entries]
    assert [e.references for e in set_up(webnlg_data, "webnlg").references("train")] == expected


def test_the_sample_has_no_input_twice(webnlg_data):
    splits = [read_examples(webnlg_data, split) for split in ("train", "valid", "test")]
    inputs = {frozenset(map(tuple, e.extras["triples"])) for split in splits for e in split}
    assert len(inputs) == 1400


def test_wmt_takes_its_languages_from_the_folder(wmt_data):
    task = set_up(wmt_data, "wmt")
    assert (task.cfg.source_lang, task.cfg.target_lang) == ("en", "zh")
    batch = whole_batch(task, "valid")
    assert set(texts(task, batch["target"])) == {"你好，世界！", "是绿色的吗？", ""}
    assert {e.source: e.references for e in batch["examples"]}["No."] == [""]


def test_a_test_set_needs_no_references(wmt_data):
    batch = whole_batch(set_up(wmt_data, "wmt"), "test")
    assert batch["target"] is None
    assert [e.references for e in batch["examples"]] == [[], [], []]


def test_the_stock_task_reads_the_folder(webnlg_data):
    stock = whole_batch(set_up(webnlg_data, "translation"), "valid")
    ours = whole_batch(set_up(webnlg_data, "webnlg"), "valid")
    assert stock["target"].equal(ours["target"])
    assert stock["net_input"]["src_tokens"].equal(ours["net_input"]["src_tokens"])


def test_typed_triples_give_the_tokens_of_prepared_ones(webnlg_data):
    task = set_up(webnlg_data, "webnlg")
    task.load_dataset("test")
    triples = [e.extras["triples"] for e in read_examples(webnlg_data, "test")]
    lines = [" && ".join(map(" | ".join, entry)) for entry in triples]
    lines[0] = "\ufeff" + lines[0]  # as a file saved with a byte order mark starts
    tokens, _ = task.get_interactive_tokens_and_lengths(lines, task.build_bpe(None).encode)
    assert [t.tolist() for t in tokens] == [
        task.dataset("test")[i]["source"].tolist() for i in range(100)
    ]
    with pytest.raises(DorbError, match="'Oak Mill is green' is not a triple"):
        task.get_interactive_tokens_and_lengths(["Oak Mill is green"], str)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "webnlg"}, "was prepared for --task wmt, not webnlg"),
        (
            {"task": "wmt", "source_lang": "zh", "target_lang": "en"},
            "was prepared for en-zh, not zh-en",
        ),
    ],
)
def test_flags_that_do_not_fit_the_folder_are_refused(wmt_data, options, message):
    with pytest.raises(DorbError, match=message):
        set_up(wmt_data, **options)


def test_one_language_may_be_both_sides(tmp_path):
    (tmp_path / "a.en").write_text("It is verdant\n")
    (tmp_path / "b.en").write_text("It is green\n")
    files = f"{tmp_path}/a.en {tmp_path}/b.en"
    flags = f"--train {files} --valid {files} --vocabulary words --out {tmp_path}/out"
    assert main(f"prepare parallel --source-lang en --target-lang en {flags}".split()) == 0
    task = set_up(tmp_path / "out", "wmt", source_lang="en", target_lang="en")
    task.load_dataset("valid")
    item = task.dataset("valid")[0]
    sides = [task.target_dictionary.string(item[side]) for side in ("source", "target")]
    assert (sides, task.cfg.target_lang) == (["It is verdant", "It is green"], "en")


def test_missing_data_is_named(wmt_data, tmp_path):
    with pytest.raises(DorbError, match="make the folder with `dorb prepare`"):
        set_up(tmp_path, "wmt")
    with pytest.raises(DorbError, match=r"there is no folder .*absent"):
        set_up(tmp_path / "absent", "wmt")
    with pytest.raises(DorbError, match="no split 'dev', only train, valid, test"):
        set_up(wmt_data, "wmt").load_dataset("dev")
