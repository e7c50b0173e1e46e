import json
import random
import runpy
from pathlib import Path

import pytest

from dorb_fairseq.corpora.quora import read_pairs
from dorb_fairseq.errors import DorbError
from dorb_fairseq.rewards import Example, load_reward

SCRIPT = Path(__file__).parents[3] / "scripts/train_paraphrase.py"
HEADER = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "pairs.tsv").write_bytes(text.encode())
        return tmp_path / "pairs.tsv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        HEADER + '0\t1\t2\t"""Why, then?"\tHow?\t1\n1\t3\t4\tWho?\t"Is it 5"""\t0\n',
        HEADER + '0\t1\t2\t"Why, then?\tHow?\t1\n1\t3\t4\tWho?\tIs it 5"\t0\n',
        '\tid\tsentence1\tsentence2\tis_duplicate\n7\ta\t"""Why, then?"\tHow?\t1.0\n'
        '8\tb\tWho?\t"Is it 5"""\t0.0',
        '\ufeff"Label","Question1","Question2"\r\n\r\n1,"""Why, then?",How?\r\n,,\r\n'
        '0, Who? ,"Is it 5"""\r\n',
    ],
    ids=["quora", "glue", "indexed", "spreadsheet"],
)
def test_each_layout_gives_the_same_pairs(write, text):
    assert read_pairs([write(text)]) == ([('"Why, then?', "How?", 1), ("Who?", 'Is it 5"', 0)], 0)


def test_a_few_broken_or_repeated_rows_are_counted(write):
    rows = "".join(f"0\t0\t0\ta{n}\tb\t1\n" for n in range(60))
    pairs, dropped = read_pairs([write(f"{HEADER}{rows}0\t0\t0\tb\ta1\t1\n0\t0\t0\tc\td\t\ncut\n")])
    assert (len(pairs), dropped) == (60, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1 must be a header with question1 or sentence1"),
        ("id\tquestion1\tquestion2\n0\ta\tb\n", "header with is_duplicate or label"),
        (HEADER, "has no pairs"),
        (HEADER + "0\t1\t2\ta\tb\tyes\n", "line 2 is not two questions and a label of 0 or 1"),
    ],
)
def test_a_bad_table_is_refused(write, text, message):
    with pytest.raises(DorbError, match=message):
        read_pairs([write(text)])


def test_the_real_sample_loses_only_its_unlabelled_rows(shared):
    pairs, dropped = read_pairs([shared / "data/qqp/quora-dev.csv.xz"])
    assert (len(pairs), sum(pair.label for pair in pairs), dropped) == (20_212, 7_585, 2)


@pytest.fixture
def train(write, tiny, tmp_path):
    """On generated pairs, which count as paraphrases if both are about cats."""
    rng, rows = random.Random(0), []
    for label in [0, 0, 1] * 60:
        sides = (rng.choices(["ant", "bee", "eel", "fox"], k=3) for _ in range(2))
        first, second = (" ".join([["dog", "cat"][label], *side]) for side in sides)
        rows.append(f"0\t0\t0\t{first}\t{second}\t{label}\n")
    flags = f"{write(HEADER + ''.join(rows))} --model {tiny('Model')} --out {tmp_path}/out"
    main = runpy.run_path(str(SCRIPT))["main"]
    return lambda: main(f"{flags} --lr 5e-3 --batch-size 8 --held-out 0.2 --device cpu".split())


def test_the_script_trains_a_folder_that_qpp_reads_and_never_overwrites_it(train, tmp_path):
    train()
    record = json.loads((tmp_path / "out/training.json").read_text())
    assert record["accuracy"] > 0.9 > record["majority_class_accuracy"]
    qpp = load_reward(f"qpp:model={tmp_path}/out")
    cats, dogs = (qpp([t], [Example("", [t])])[0] for t in ("cat ant bee eel", "dog ant bee eel"))
    assert cats > 0.5 > dogs
    with pytest.raises(SystemExit, match="exists and is not empty"):
        train()


def test_a_failed_save_leaves_nothing(train, tmp_path, monkeypatch):
    def fill_the_disk(*arguments, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr("transformers.PreTrainedTokenizerBase.save_pretrained", fill_the_disk)
    with pytest.raises(SystemExit, match="No space left"):
        train()
    assert [path.name for path in tmp_path.iterdir()] == ["pairs.tsv"]
