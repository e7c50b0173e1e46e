"""A checkpoint meets data whose token ids mean the same, or something else."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils, options, tasks

from dorb_fairseq import cli
from dorb_fairseq.errors import DorbError
from tests import toy

ONE_UPDATE = "--max-update 1 --disable-validation"
REFUSAL = "was trained with another vocabulary"


@pytest.fixture
def checkpoint(fine_tune):
    return Path(re.search(r"--finetune-from-model (\S+)", fine_tune)[1])


@pytest.fixture
def edited(copy_data, tmp_path):
    """Copies the data, with some dictionaries' lines passed through a function."""

    def copy(edit, langs=("en", "de")):
        folder = shutil.copytree(copy_data, tmp_path / "data")
        for path in (folder / f"dict.{lang}.txt" for lang in langs):
            path.write_text("".join(edit(path.read_text().splitlines(keepends=True))))
        return folder

    return copy


def swap_two(lines):
    return [lines[1], lines[0], *lines[2:]]


def load(checkpoint, data, flags=""):
    """As `fairseq-generate` does."""
    parser = options.get_generation_parser()
    task = tasks.setup_task(options.parse_args_and_arch(parser, [str(data), *flags.split()]))
    return checkpoint_utils.load_model_ensemble([str(checkpoint)], task=task)[0][0]


@pytest.mark.slow
@pytest.mark.parametrize(("lang", "side"), [("en", "source"), ("de", "target")])
def test_generating_is_refused_when_two_ids_are_swapped(checkpoint, edited, lang, side):
    data = edited(swap_two, [lang])
    with pytest.raises(DorbError, match=f"^{checkpoint} {REFUSAL} than the {side} one of {data}"):
        load(checkpoint, data)


@pytest.mark.slow
def test_so_are_validating_fine_tuning_and_resuming(checkpoint, fine_tune, edited, tmp_path):
    data = edited(swap_two)
    with pytest.raises(DorbError, match=REFUSAL):  # as `fairseq-validate` loads
        checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)], {"data": str(data)})
    with pytest.raises(DorbError, match=f"^{checkpoint} {REFUSAL}"):
        toy.train(data, tmp_path / "new", f"{fine_tune} --criterion scst {ONE_UPDATE}")
    begun = shutil.copytree(checkpoint.parent, tmp_path / "begun")
    with pytest.raises(DorbError, match=f"^{begun}/checkpoint_last.pt {REFUSAL}"):
        toy.train(data, begun, f"{toy.TRANSFORMER} --max-update 111")


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [re.sub(r" \d+$", " 7", line) for line in lines],
        lambda lines: [line.replace("madeupword0000", "ibis") for line in lines],
    ],
    ids=["other counts", "a spare id put to use"],
)
def test_the_same_ids_load_from_another_folder_and_in_either_direction(checkpoint, edited, edit):
    assert load(checkpoint, edited(edit), "--source-lang de --target-lang en")


@pytest.fixture
def unrecorded(checkpoint, tmp_path):
    """As stock fairseq would have saved it."""
    torch.save(torch.load(checkpoint) | {"task_state": {}}, path := tmp_path / "old.pt")
    return path


@pytest.mark.slow
def test_a_checkpoint_without_a_record_loads_as_before(unrecorded, edited):
    assert load(unrecorded, edited(swap_two))


@pytest.mark.slow
def test_but_its_weights_give_away_another_size(unrecorded, edited):
    with pytest.raises(DorbError, match=f"^{unrecorded} {REFUSAL}, of 16 tokens where .* has 17"):
        load(unrecorded, edited(lambda lines: [*lines, "ibis 1\n"]))


def test_language_tags_may_be_renamed_but_not_moved(copy_data, tmp_path):
    checkpoint = toy.train(copy_data, tmp_path, f"{toy.MBART} {toy.MBART_TASK} {ONE_UPDATE}")
    assert load(checkpoint, copy_data, toy.MBART_TASK)
    assert load(checkpoint, copy_data, f"{toy.MBART_TASK} --langs en,fr")
    with pytest.raises(DorbError, match=r"in which \[de\] has another id"):
        load(checkpoint, copy_data, f"{toy.MBART_TASK} --langs de,en")


def test_each_language_of_a_multilingual_model_has_its_own_vocabulary(edited, tmp_path):
    data = edited(swap_two, ["de"])
    task = "--task multilingual_translation --lang-pairs en-de"
    flags = f"{toy.TRANSFORMER} --arch multilingual_transformer {task} {ONE_UPDATE}"
    checkpoint = toy.train(data, tmp_path, flags)
    assert load(checkpoint, data, f"{task} -s en -t de")
    shutil.copy(data / "dict.en.txt", data / "dict.de.txt")
    with pytest.raises(DorbError, match=f"{REFUSAL} than the de one"):
        load(checkpoint, data, f"{task} -s en -t de")


def test_a_folder_that_was_prepared_again_is_refused(tmp_path):
    def prepare(pairs):
        (table := tmp_path / "pairs.csv").write_text("\n".join(["source,target", *pairs]))
        flags = f"--train {table} --valid {table} --vocabulary words --out {data} --overwrite"
        assert cli.main(f"prepare table {flags}".split()) == 0

    data, pairs = tmp_path / "data", ["ant ant,ant bee"] * 3
    prepare(pairs)
    flags = f"{toy.TRANSFORMER} --task text_to_text --criterion scst {ONE_UPDATE}"
    checkpoint = toy.train(data, tmp_path / "run", flags)
    assert load(checkpoint, data, "--task text_to_text")
    prepare([*pairs, *["bee bee,bee bee"] * 3])  # the same words, in another order
    with pytest.raises(DorbError, match=f"{REFUSAL} than the source one of {data}"):
        load(checkpoint, data, "--task text_to_text")
