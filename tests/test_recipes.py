import os
import subprocess
import sys
from pathlib import Path

import pytest
from fairseq import options

from dorb_fairseq import cli
from dorb_fairseq.prepared import read_manifest
from dorb_fairseq.rewards.loading import BUILT_IN
from dorb_fairseq.rewards.spec import parse_spec, split_list
from dorb_fairseq.training import config
from tests import toy


def stand_ins(folder, programs, script):
    """A PATH on which these programs are a shell script."""
    (folder / "bin").mkdir()
    for program in programs.split():
        (folder / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / program).chmod(0o755)
    return os.pathsep.join(
        [str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )


def recipe(name, *arguments, **settings):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "VIRTUAL_ENV": sys.prefix, **settings}
    command = [toy.ROOT / "examples" / name / "run.sh", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_translation_recipe_runs_from_raw_chinese_to_the_table_and_skips_what_is_done(tmp_path):
    corpus, work = tmp_path / "my corpus", tmp_path / "work"
    corpus.mkdir()
    chinese = dict(zip(toy.WORDS, "蚁蜂猫狗鳗狐羚鸡", strict=True))
    for split, count in (("train", 16), ("valid", 2), ("test", 2)):
        sources = [source for source, _ in toy.copy_pairs(count, seed=count)]
        targets = ["".join(map(chinese.get, source.split())) + "。" for source in sources]
        for lang, lines in (("en", sources), ("zh", targets)):
            (corpus / f"{split}.{lang}").write_text("\n".join(lines), encoding="utf-8")
    tiny = {"SIZE": "cpu", "MLE_UPDATES": "1", "RL_UPDATES": "1", "BEAM": "1"}
    tiny["ROWS"] = "apg_apdc"

    first = recipe("wmt", corpus, "en", "zh", work, **tiny)
    assert first.returncode == 0, first.stderr
    table = (work / "scores.txt").read_text()
    assert all(word in table for word in ("mle", "apg_apdc", "tok:zh"))
    assert "report.html" in first.stdout

    again = recipe("wmt", corpus, "en", "zh", work, **tiny)
    assert again.stderr.count("already done") == 6
    assert (work / "scores.txt").read_text() == table

    for lang, line in (("en", "\nant"), ("zh", "\n蚁。")):
        with (corpus / f"test.{lang}").open("a", encoding="utf-8") as file:
            file.write(line)
    # Training has been seen to work, so here it only has to be asked for, in a clear folder.
    changed = recipe(
        "wmt", corpus, "en", "zh", work, PATH=stand_ins(tmp_path, "fairseq-train", "exit 1"), **tiny
    )
    assert (changed.returncode, changed.stderr.count("already done")) == (1, 0)
    assert read_manifest(work / "data").splits["test"].inputs == 3
    assert not {"mle", "scores.txt", "report.html", "decoding.flags"} & {
        p.name for p in work.iterdir()
    }
    (earlier,) = (work / "earlier").iterdir()
    assert (earlier / "scores.txt").read_text() == table
    assert (earlier / "mle/checkpoint_best.pt").exists()


@pytest.mark.slow
def test_a_failed_stage_shows_its_cause(tmp_path):
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.xml").write_text("<benchmark>")
    failed = recipe("webnlg", tmp_path, tmp_path / "work", REWARDS="bleu")
    assert failed.returncode == 1
    assert ".xml, line 1: broken XML" in failed.stderr
    assert not (tmp_path / "work" / "data").exists()


DORB_ROWS = "alternate random sm hm"
ROWS = {
    "webnlg": f"rouge_l bleu entailment {DORB_ROWS}",
    "question_generation": f"rouge_l qpp qap {DORB_ROWS}",
    "wmt": "mixer rl4nmt apg apg_pdc rl4nmt_pdc apg_apdc",
    "captioning": "scst mixer otrl scst_apdc apg apg_pdc apg_apdc apg_apdc_meteor",
    "summarization": "mixer otrl apg apg_pdc apg_apdc",
    "pretrained": "dorb",
    "e2e": "keep",
    "simplification": "keep",
}


def assert_is_as_in_its_paper(args):
    """Each setting is typed, so that no default can change it."""
    expected = {}
    if args.criterion in ("dorb", "apdc"):
        expected = {"samples": 1, "sample_temperature": 1, "reward_level": "sentence"}
        expected |= {"average_weights": "none", "bandit_feedback": "level", "mle_weight": 0}
        expected["advantage"] = "greedy" if args.criterion == "dorb" else "rollout"
    if args.prior != "none":
        expected["apdc_beta"] = 0.05
    given = args.given_flags.split(",")
    assert {name: getattr(args, name) for name in expected if name in given} == expected


def commands_of(name, folder, **settings):
    """Runs a recipe with programs that only note their arguments."""
    programs = "dorb fairseq-train fairseq-generate fairseq-interactive python"
    # The first line stands in for `python stages.py WORK TIME run NAME OUTDATED COMMAND...`.
    note = '[ "$4" != run ] || { mkdir -p "$2"; exec >"$2/$5.log"; shift 6; exec "$@"; }\n'
    note += f'(printf "%s\\t" "${{0##*/}}" "$@"; echo) >>"{folder}/noted"'
    path = stand_ins(folder, programs, note)
    for split in ("train", "dev", "valid", "test"):
        for lang in ("en", "de"):
            (folder / f"{split}.{lang}").touch()
    arguments = {"wmt": [folder, "en", "de"], "captioning": [folder / "test.en", folder]}
    done = recipe(name, *arguments.get(name, [folder]), folder / "work", PATH=path, **settings)
    lines = (folder / "noted").read_text().splitlines()
    return done, [line.removesuffix("\t").split("\t") for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize("size", ["paper", "cpu"])
@pytest.mark.parametrize("name", ROWS)
def test_every_row_of_a_papers_table_is_a_valid_command(name, size, tmp_path):
    done, commands = commands_of(name, tmp_path, SIZE=size)
    assert done.returncode == 0, done.stderr
    trained = {}
    for program, *arguments in commands:
        if program == "dorb":
            cli.build_parser().parse_args(arguments)
        elif program == "fairseq-train":
            args = options.parse_args_and_arch(options.get_training_parser(), arguments)
            trained[Path(args.save_dir).name] = args
    assert list(trained) == ["mle", "control", *ROWS[name].split()]
    methods = [trained[row] for row in ROWS[name].split()]
    for args in methods:
        config.check(args)
        if name != "e2e":
            assert {parse_spec(spec).name for spec in split_list(args.rewards)} <= BUILT_IN.keys()
        if name not in ("pretrained", "e2e", "simplification"):
            assert_is_as_in_its_paper(args)
        assert (args.max_update, args.lr) == (trained["control"].max_update, trained["control"].lr)
    assert len({str({**vars(args), "save_dir": ""}) for args in methods}) == len(methods)
    (compare,) = (command for command in commands if command[:2] == ["dorb", "compare"])
    assert all(f"{row}={tmp_path}/work/{row}.test.log" in compare for row in trained)


def test_a_misspelt_row_is_named(tmp_path):
    done = recipe("webnlg", tmp_path, tmp_path / "work", ROWS="sm,hmm")
    assert (done.returncode, "ROWS has hmm" in done.stderr) == (1, True)


@pytest.mark.slow
def test_a_missing_reward_model_stops_a_recipe_before_any_stage(tmp_path):
    done = recipe("webnlg", tmp_path, tmp_path / "work", ENTAILMENT_MODEL="./absent")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "there is no model folder" in done.stderr
    assert not (tmp_path / "work").exists()


def test_a_users_rewards_name_their_rows(tmp_path):
    rewards = "my/own.py:short,package:long:most=3,bleu:lowercase=true:name=caseless,chrf"
    _, commands = commands_of("webnlg", tmp_path, REWARDS=rewards)
    rows = [Path(c[c.index("--save-dir") + 1]).name for c in commands if c[0] == "fairseq-train"]
    assert rows[2:6] == ["short", "long", "caseless", "chrf"]
