import shutil
from itertools import pairwise

import pytest
import torch
import transformers

import dorb_fairseq
from dorb_fairseq.cli import main
from dorb_fairseq.prepared import read_examples
from tests import toy
from tests.pretrained.conftest import pretrained  # noqa: F401

pytestmark = pytest.mark.slow

SOURCES = [source for source, _ in toy.copy_pairs(12, seed=2)]  # those of `copy_data`'s valid


@pytest.fixture
def dorb(capsys, in_tmp_path, tmp_path):
    """Runs a command, and gives the lines that it prints, or its error."""
    (tmp_path / "in.txt").write_text("\n".join(SOURCES))

    def run(command):
        capsys.readouterr()
        code = main(command.split())
        printed = capsys.readouterr()
        return printed.err if code else printed.out.split("\n")[:-1]

    return run


@pytest.fixture(scope="module")
def checkpoint(fine_tune):
    return fine_tune.split()[-3]


def by_transformers(folder, prefix, sources, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    inputs = (tokenizer(prefix + source, return_tensors="pt") for source in sources)
    outputs = (model.generate(**each, **settings)[0] for each in inputs)
    return [tokenizer.decode(tokens, skip_special_tokens=True) for tokens in outputs]


def test_a_stock_model_writes_what_fairseq_generate_does_in_order(dorb, checkpoint, copy_data):
    flags = "--beam 3 --lenpen 2"
    expected = [text for _, text in sorted(toy.generate(copy_data, checkpoint, flags).items())]
    assert len(set(expected)) > 3
    command = f"generate --model {checkpoint} {flags}"
    assert dorb(f"{command} --data {copy_data} --split valid") == expected
    assert dorb(f"{command} --input in.txt") == expected


def test_a_blank_line_stays_blank_and_a_table_is_read(dorb, checkpoint, tmp_path):
    first, second, *_ = dorb(f"generate --model {checkpoint} --input in.txt")
    (tmp_path / "in.txt").write_text(f"\ufeff{SOURCES[0]}\r\n\r\n{SOURCES[1]}\r\n")
    assert dorb(f"generate --model {checkpoint} --input in.txt") == [first, "", second]
    (tmp_path / "in.csv").write_text(f"Id;Text\n1;{SOURCES[0]}\n2;{SOURCES[1]}\n")
    command = f"generate --model {checkpoint} --input in.csv --source-column text"
    assert dorb(command) == [first, second]


def test_best_reads_a_tables_columns_and_never_the_references(
    dorb, checkpoint, copy_data, tmp_path
):
    (tmp_path / "mine.py").write_text(
        "def near(outputs, examples):\n"
        "    assert not (examples[0].references or 'Target' in examples[0].extras)\n"
        "    wanted = int(examples[0].extras.get('words', 1))\n"
        "    return [-abs(len(text.split()) - wanted) for text in outputs]\n"
    )
    (tmp_path / "in.csv").write_text(
        "source,words,Target\nant bee cat,2\nant bee cat dog,6\nhen,3\n"
    )
    command = f"generate --model {checkpoint} --select best --rewards mine.py:near --temperature 3"
    outputs = dorb(f"{command} --input in.csv --candidates 200")
    assert [len(text.split()) for text in outputs] == [2, 6, 3]
    assert len(dorb(f"{command} --data {copy_data} --split valid --candidates 2")) == 12


def test_mbr_repeats_with_its_seed_and_one_candidate_is_the_beams(dorb, checkpoint):
    command = f"generate --model {checkpoint} --input in.txt"
    chosen = f"{command} --select mbr --temperature 1 --candidates"
    assert dorb(f"{chosen} 8") == dorb(f"{chosen} 8") != dorb(f"{chosen} 8 --seed 2")
    assert dorb(f"{chosen} 1") == dorb(command)


def test_candidates_keep_to_the_decoding_flags(dorb, checkpoint):
    command = f"generate --model {checkpoint} --input in.txt --select mbr --max-len-b 10"
    free = [line.split() for line in dorb(command)]
    assert min(map(len, free)) < 5
    for words in map(str.split, dorb(f"{command} --min-len 5 --no-repeat-ngram-size 2")):
        assert len(set(pairwise(words))) + 1 == len(words) >= 5


def test_a_reward_reads_the_input_as_it_was_given(checkpoint, tmp_path):
    def record(outputs, examples):
        (tmp_path / "seen").write_text(examples[0].source)
        return [0.0] * len(outputs)

    dorb_fairseq.generate(["ant zebra"], model=checkpoint, select="best", rewards=record)
    assert (tmp_path / "seen").read_text() == "ant zebra"


def test_an_untouched_model_writes_what_transformers_does(dorb, pretrained):  # noqa: F811
    model = pretrained("t5")
    banned = {"suppress_tokens": [0], "min_new_tokens": 1, "max_new_tokens": 6}
    sources = [example.source for example in read_examples(model.data, "valid")]
    expected = by_transformers(model.folder, "hen ", sources + SOURCES, **banned)
    command = f"generate --model {model.folder} --max-len-b 6"
    found = dorb(f"{command} --data {model.data} --split valid")
    assert found + dorb(f"{command} --input in.txt --prefix hen") == expected
    assert len(set(expected)) > 1


def test_an_export_keeps_its_prefix_and_beam_and_a_checkpoint_needs_no_folder(
    dorb,
    pretrained,  # noqa: F811
    tmp_path,
):
    model = pretrained("t5")
    data = shutil.copytree(model.data, tmp_path / "data")
    flags = f"{model.flags} --criterion dorb --mle-weight 1 --lr 2e-2 --max-update 40"
    beam = "--beam 3 --lenpen 2 --max-len-b 8"
    last = toy.train(
        data, tmp_path / "run", f"{flags} {beam} --disable-validation --bandit-round 99"
    )
    dorb(f"export {last} --out exported {beam}")
    shutil.rmtree(data)
    expected = by_transformers(tmp_path / "exported", "hen ", SOURCES)
    assert expected != by_transformers(tmp_path / "exported", "hen ", SOURCES, num_beams=1)
    assert dorb("generate --model exported --input in.txt") == expected
    assert dorb(f"generate --model {last} --input in.txt") == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--split valid", "--split needs --data"),
        ("--data {data} --split test", "no split 'test'"),
        ("--data absent --split test", "there is no folder"),
        ("--input absent.txt", "absent.txt"),
        ("--input in.txt --model absent.pt", "there is no checkpoint"),
        ("--input in.txt --model in.txt", "in.txt"),
        ("--input in.txt --candidates 4", "--candidates has no effect without --select"),
        ("--input in.txt --select best", "needs --rewards"),
        ("--input in.txt --prefix hen", "--prefix has no effect"),
        ("--input in.txt --sentencepiece-model absent.model", "did not load"),
        ("--input long.txt", "1,101 tokens, and the model reads 1,024"),
        ("--input in.txt --model moved.pt", "name that folder as --data"),
    ],
)
def test_bad_input_is_named_in_one_line(dorb, checkpoint, copy_data, tmp_path, flags, message):
    (tmp_path / "long.txt").write_text("ant " * 1100)
    state = torch.load(checkpoint)
    state["cfg"]["task"]["data"] = "gone"
    torch.save(state, "moved.pt")
    error = dorb(f"generate --model {checkpoint} {flags.format(data=copy_data)}")
    assert message in error
    assert error.count("\n") == 1


def test_raw_text_for_a_model_of_pieces_needs_their_model(dorb, shared, tmp_path):
    folder = shared / "baseline/multi30k"
    (tmp_path / "in.txt").write_text("A man sleeps in a green room on a couch.")
    command = f"generate --model {folder}/converged.pt --data {folder}/data-bin --input in.txt"
    assert "pass --sentencepiece-model" in dorb(command)
    (output,) = dorb(f"{command} --sentencepiece-model {folder}/sentencepiece.model")
    assert output.startswith("Ein Mann schläft")
