"""Whole runs on toy models. `--max-update` ends each training, so that no clock decides."""

import json
import random
import shutil
from pathlib import Path

import pyarrow
import pytest
import sacrebleu
import torch
import transformers

import dorb_fairseq
from dorb_fairseq import DorbError
from dorb_fairseq.cli import main
from dorb_fairseq.tuning.settings import from_values, to_words
from tests import toy

pytestmark = pytest.mark.slow

TEST = [source for source, _ in toy.copy_pairs(60, 3)]


def tune(**flags):
    return dorb_fairseq.tune(**{"out": "run", "minutes": 600, "max_update": 20} | flags)


def changes():
    return list(map(json.loads, Path("run/outputs.jsonl").read_text().splitlines()))


def test_a_function_is_raised_and_the_model_handed_back_writes_what_was_judged(programs, stock):
    wanted = "hen"

    def mine(outputs, examples):  # as in a notebook, no other process could import it
        return [float(wanted in text) for text in outputs]

    settings = stock | {"rewards": mine, "keep": "chrf:floor=start-60", "lr": 1e-2, "control": True}
    verdict = tune(**settings)
    assert verdict == json.loads(Path("run/verdict.json").read_text())
    assert (verdict["format_version"], verdict["improved"]) == (1, True)

    before = dorb_fairseq.generate(TEST, model=stock["model"], beam=2, max_len_b=10)
    after = dorb_fairseq.generate(TEST, model="run/model.pt")
    assert [(x["before"], x["after"]) for x in changes()] == list(zip(before, after, strict=True))
    goal, chrf = verdict["metrics"]["mine"], verdict["metrics"]["chrf"]
    assert goal["tuned"] == pytest.approx(sum("hen" in text for text in after) / 60)
    assert goal["interval"][0] > 0
    assert goal["control"] < goal["tuned"]
    for key, outputs in (("start", before), ("tuned", after)):
        assert chrf[key] == pytest.approx(sacrebleu.corpus_chrf(outputs, [TEST]).score)
    assert chrf["floor"]["value"] == pytest.approx(chrf["start"] - 60)
    assert Path("run/model.pt").stat().st_size < Path(stock["model"]).stat().st_size / 1.5
    assert programs.trainings["control"]["--mle-weight"] == "1"
    assert programs.trainings["rewards"]["--lr"] == "0.01" != programs.trainings["control"]["--lr"]

    count = programs.count
    assert tune(**settings) == dorb_fairseq.tune("run/tune.yaml") == verdict
    assert programs.count == count
    with pytest.raises(DorbError, match="holds a run with another seed"):
        tune(**settings, seed=2)


def test_pure_noise_shows_no_gain_and_the_saved_flags_repeat_the_run(programs, stock):
    def noise(outputs, examples):
        return [
            random.Random(x + y.source).random() for x, y in zip(outputs, examples, strict=True)
        ]

    verdict = tune(**stock | {"rewards": noise, "lr": 1e-2, "batch_size": 8, "max_update": 10})
    assert not verdict["improved"]
    assert dorb_fairseq.tune("run/tune.yaml", out="again")["metrics"] == verdict["metrics"]


def test_a_floor_out_of_reach_is_named_and_does_not_hold_the_control_back(programs, stock, capsys):
    settings = {"rewards": "chrf", "keep": "bleu:floor=99", "control": True, "batch_size": 16}
    verdict = tune(**stock | settings | {"max_update": 60, "lr": 1e-3})
    chrf = verdict["metrics"]["chrf"]
    assert chrf["control"] == chrf["cross_entropy"] == chrf["tuned"] > chrf["start"]
    assert "bleu breaks its floor of 99.00" in capsys.readouterr().err
    assert main(["report", "run", "--plots", "figures"]) == 0
    page = Path("run/report.html").read_text()
    assert ("misses the floor of bleu" in page, "control" in page) == (True, True)


def test_a_reward_for_few_inputs_and_a_batch_too_large_are_found_by_probes(programs, stock):
    valid = toy.copy_pairs(300, 2)
    splits = {"train": toy.copy_pairs(88, 1), "valid": valid, "test": valid[:2]}
    probed = {valid[row][0] for row in random.Random(0).sample(range(300), 48)}

    def rare(outputs, examples):
        return [None if x.source in probed else 1.0 for x in examples]

    def fail(name, flags):
        if int(flags["--batch-size"]) > 16:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        if not name.startswith("probe"):
            raise KeyboardInterrupt(flags)

    programs.before_training = fail
    with pytest.raises(KeyboardInterrupt) as stopped:
        tune(**stock | {"rewards": rare, "data": toy.binarize(Path("data").absolute(), splits)})
    (flags,) = stopped.value.args
    sizes = ("--batch-size", "--best-valid-size", "--bandit-valid-size")
    assert [flags[x] for x in sizes] == ["16", "192", "192"]


def test_rewards_start_at_half_the_rate_on_a_quarter_of_a_full_batch(programs, stock, monkeypatch):
    def stop(name, flags):
        if not name.startswith("probe") and "--mle-weight" not in flags:
            raise KeyboardInterrupt(flags)

    monkeypatch.setattr("dorb_fairseq.tuning.start.guess_rate", lambda weights: 4e-4)
    programs.before_training = stop
    with pytest.raises(KeyboardInterrupt) as stopped:
        tune(**stock | {"rewards": "chrf", "batch_size": 8, "update_freq": 2, "max_update": 2})
    assert stopped.value.args[0]["--lr"] == "0.0002"


def test_a_reward_for_no_test_input_is_named_before_training(programs, stock):
    def elsewhere(outputs, examples):
        return [None if x.source in TEST else 1.0 for x in examples]

    with pytest.raises(DorbError, match="applies to none of the 60 inputs"):
        tune(**stock | {"rewards": elsewhere, "batch_size": 8})
    assert list(programs.trainings) == ["probe-8"]


def test_where_no_model_keeps_the_floor_the_start_comes_back_after_a_kill_too(programs, stock):
    def noise(outputs, examples):
        return [random.random() for _ in outputs]

    def ruin(name, flags):
        if name == "rewards" and not Path("killed").exists():
            Path("killed").touch()
            raise KeyboardInterrupt

    programs.before_training = ruin
    settings = stock | {"rewards": [noise], "keep": "chrf:floor=start+90", "lr": 0.3}
    with pytest.raises(KeyboardInterrupt):
        tune(**settings)
    programs.trainings.clear()
    verdict = tune(**settings)
    assert list(programs.trainings) == ["rewards"]
    assert (verdict["improved"], verdict["is_start_kept"]) == (False, True)
    assert verdict["metrics"]["noise"]["interval"] == [0, 0]
    toy.assert_same_weights("run/model.pt", stock["model"])


def test_a_pretrained_model_learns_a_table_first_and_is_exported_as_judged(
    programs, pretrained, table, capsys
):
    flags = f"--model {pretrained('t5').folder} --train {table} --prefix hen --test-share 0.3"
    flags += (
        " --rewards chrf --keep rouge_1:floor=start-1,bleu:floor=99 --beam 2 --max-len-b 8 --cpu"
    )
    assert main(f"tune {flags} --out run --minutes 600 --max-update 30 --batch-size 8".split()) == 0
    printed = capsys.readouterr()
    assert "came of cross-entropy" in printed.out
    assert f"left] rewards: fairseq-train {Path('run/data').resolve()} --task" in printed.err
    assert [name for name in programs.trainings if name.startswith("trial-0")]

    first = toy.verdict(Path("run/runs/cross_entropy"))
    floor = float(
        programs.trainings["rewards"]["--keep"].split(",")[0].removeprefix("rouge_1:floor=")
    )
    assert programs.trainings["cross_entropy"]["--keep"].endswith(",bleu:floor=start")
    assert programs.trainings["rewards"]["--keep"].endswith(",bleu:floor=99.0")
    second = toy.verdict(Path("run/runs/rewards"))["candidates"][0]["scores"]["rouge_1"]
    assert first["candidates"][0]["scores"]["rouge_1"] - 1 < floor == pytest.approx(second - 1)

    tokenizer = transformers.AutoTokenizer.from_pretrained("run/model")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("run/model")
    # Unlike a real model's, its rows past the vocabulary take a share of the softmax.
    spare = torch.arange(len(tokenizer), model.config.vocab_size)
    model.lm_head.register_forward_hook(lambda _, __, scores: scores.index_fill(-1, spare, -1e9))
    for change in changes()[:8]:
        (tokens,) = model.generate(**tokenizer(f"hen {change['source']}", return_tensors="pt"))
        assert tokenizer.decode(tokens, skip_special_tokens=True) == change["after"]
    verdict = json.loads(Path("run/verdict.json").read_text())
    card = Path("run/model/README.md").read_text()
    assert "Base model: t5\n" in card
    assert f"{verdict['metrics']['chrf']['tuned']:.2f}" in card

    odd = [x for x in changes() if x["columns"]["kind"] == "<i>1"]
    chrf = sacrebleu.corpus_chrf([x["after"] for x in odd], [[x["source"] for x in odd]]).score
    assert verdict["groups"]["kind"][1]["scores"]["chrf"][1] == pytest.approx(chrf)
    page = Path("run/report.html").read_text()
    assert ("Largest wins" in page, "&lt;i&gt;1" in page, "<i>1" in page) == (True, True, False)
    assert main(["report", "run", "--out", "again.html"]) == 0
    assert Path("again.html").read_text() == page
    shutil.rmtree("run/runs")
    assert main(["report", "run"]) == 0
    assert "Largest wins" in Path("run/report.html").read_text()


def test_short_of_memory_it_takes_smaller_batches_and_then_adapters(programs, pretrained, table):
    def fail(name, flags):
        if "--lora-rank" not in flags or int(flags["--batch-size"]) > 2:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        if name != "probe-2-lora":
            raise KeyboardInterrupt(flags)

    programs.before_training = fail
    with pytest.raises(KeyboardInterrupt) as stopped:
        tune(model=pretrained("t5").folder, train=table, rewards="chrf", max_len_b=4, cpu=True)
    (flags,) = stopped.value.args
    assert [flags[x] for x in ("--batch-size", "--update-freq", "--lora-rank")] == ["2", "4", "16"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"rewards": "blue"}, "did you mean bleu"),
        ({"keep": "chrf:floor=high"}, "must be start, start-1.5 or a number"),
        ({"save_dir": "x"}, "sets --save-dir itself"),
        ({"tokenizer": "moses"}, "reads it from the model"),
        ({"prefix": "x"}, "--prefix is for a table"),
        ({"data": None, "train": "pairs.csv"}, "give the data in its vocabulary"),
        ({"data": "absent"}, "there is no folder"),
        ({"minutes": "soon"}, "is not a number"),
        ({"out": "."}, "did not make it"),
    ],
)
def test_bad_flags_are_named_before_any_training(programs, stock, flags, message):
    Path("tune.yaml").touch()
    with pytest.raises(DorbError, match=message):
        tune(**stock | {"rewards": "bleu"} | flags)
    assert not programs.count


def test_a_control_needs_references(programs, pretrained):
    Path("inputs.csv").write_text("source\n" + "\n".join(TEST))
    with pytest.raises(DorbError, match="--control trains on references"):
        tune(
            model=pretrained("t5").folder, train="inputs.csv", rewards="length:max=3", control=True
        )


def test_a_run_that_diverges_hands_back_its_best_and_is_not_repeated(programs, stock):
    settings = stock | {"rewards": "chrf", "lr": 1e-3}
    programs.before_training = lambda name, flags: setattr(
        programs, "nan_from", 12 * (name == "rewards")
    )
    verdict = tune(**settings)
    assert "diverged" in toy.verdict(Path("run/runs/rewards"))["advice"]
    count = programs.count
    assert (tune(**settings), programs.count) == (verdict, count)
    assert all(x.isfinite().all() for x in toy.trained_weights("run/model.pt").values())


def test_data_without_a_test_split_is_refused(programs, stock, copy_data):
    with pytest.raises(DorbError, match="has no split 'test'"):
        tune(**stock | {"rewards": "bleu", "data": shutil.copytree(copy_data, "data")})


def test_the_real_programs_say_at_the_start_that_the_time_is_too_short(stock, in_tmp_path):
    words = to_words(from_values(stock | {"rewards": "bleu", "out": "run", "minutes": 0.02}))
    code, output = toy.run_program("dorb", "tune", *words)
    assert (code, "is too short" in output) == (1, True), output
    assert [path.name for path in Path("run/runs").iterdir()] == ["probe-8"]


def test_a_decoder_only_model_is_tuned_on_a_saved_dataset(programs, pretrained, table):
    def letters(outputs, examples):
        return [sum(map(str.isascii, text)) / 8 for text in outputs]

    rows = [json.loads(line) for line in table.read_text().splitlines()]
    Path("saved").mkdir()
    Path("saved/dataset_dict.json").write_text(json.dumps({"splits": ["train", "test"]}))
    for split, own in (("train", rows[30:]), ("test", rows[:30])):
        (folder := Path("saved", split)).mkdir()
        (folder / "state.json").write_text('{"_data_files": [{"filename": "data.arrow"}]}')
        data = pyarrow.Table.from_pylist([{"source": row["source"]} for row in own])
        with pyarrow.ipc.new_stream(str(folder / "data.arrow"), data.schema) as file:
            file.write_table(data)
    flags = {"train": "saved", "rewards": letters, "lr": 3e-2, "max_len_b": 8, "batch_size": 8}
    verdict = tune(model=pretrained("qwen3").folder, max_output_length=8, cpu=True, **flags)
    assert programs.trainings["rewards"]["--arch"] == "hf_causal"
    assert (verdict["improved"], verdict["inputs"]) == (True, 30)
    sources, after = zip(*((x["source"], x["after"]) for x in changes()), strict=True)
    assert dorb_fairseq.generate(list(sources), model="run/model") == list(after)
