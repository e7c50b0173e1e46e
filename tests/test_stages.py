import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from dorb_fairseq import stages
from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from dorb_fairseq.stages import StageError, Stages

TRAIN = "fairseq-train corpus/train --task webnlg --save-dir work/run"
FILES = ("corpus/train/a.xml", "corpus/notes", "webnlg/a.xml", "own.py", "judge/weights", "serve")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*FILES, "work/notes"):
        write(name, "one")


RUNNER = Path(__file__).parents[1] / "examples/stages.py"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def train(command=TRAIN, finishes=True, work="work", **options):
    """The number of times that this run has been trained on, or None if it was done."""
    steps, words = Path(work, "run/steps"), [word.replace("~", " ") for word in command.split()]

    def program(command, cwd, env, out, err, lock):
        write(steps, (steps.read_text() if steps.exists() else "") + "x")
        return 0 if finishes else 1, 0

    with mock.patch.object(stages, "run_program", program), suppress(StageError):
        if Stages(Path(work), started="now").run("run", words, resumes=True, **options).was_skipped:
            return None
    return len(steps.read_text())


@pytest.mark.parametrize(
    ("flags", "inputs"),
    [
        ("", []),
        ("--rewards bleu,own.py:short:most=3", ["own.py"]),
        ("--rewards=qpp:model=judge:device=cpu", ["judge/weights"]),
        ("--hf-model judge --tensorboard-logdir ./webnlg", ["judge/weights"]),
        ("--rewards command:run='sh~serve':name=judge", ["serve"]),
        ("--images .", FILES),
    ],
)
def test_a_stage_is_redone_for_the_files_that_it_names_and_no_others(flags, inputs):
    assert train(f"{TRAIN} {flags}") == 1
    redone = set()
    for name in (*FILES, "work/notes"):
        before = Path(name).stat()
        write(name, "two")  # of the same size and, next, the same date
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
        redone |= {name} if train(f"{TRAIN} {flags}") == 1 else set()
    assert redone == {"corpus/train/a.xml", *inputs}


def test_moved_or_touched_files_are_the_same_files():
    train()
    Path("corpus").rename("moved")
    Path("work").rename("elsewhere")
    Path("moved/train/a.xml").touch()
    write("moved/train/.DS_Store", "")
    command = TRAIN.replace("corpus", "moved").replace("work", "./elsewhere")
    assert train(command, work="elsewhere") is None


def test_notes_in_a_prepared_folder_are_no_input():
    write("a.csv", "source,target\na,b\n")
    prepare = "prepare table --train a.csv --valid a.csv --vocabulary words --out d --overwrite"
    main(prepare.split())
    train(f"{TRAIN} --data ./d")
    write("d/notes.md", "mine")
    assert train(f"{TRAIN} --data ./d") is None
    write("a.csv", "source,target\na,c\n")
    main(prepare.split())
    assert train(f"{TRAIN} --data ./d") == 1


def test_training_resumes_only_with_the_same_inputs_and_no_run_is_lost():
    assert [train(finishes=False), train(finishes=False)] == [1, 2]
    write("work/run/notes", "mine")
    write("corpus/train/b.xml", "more")
    assert [train(), train()] == [1, None]
    write("corpus/train/b.xml", "other")
    assert train() == 1
    kept = {str(path): path.read_text() for path in Path().glob("work/earlier/now/*/*")}
    assert kept == {
        "work/earlier/now/run/steps": "xx",
        "work/earlier/now/run/notes": "mine",
        "work/earlier/now/run.1/steps": "x",
    }


def test_a_flag_alone_costs_no_training():
    assert [train(finishes=False), train(f"{TRAIN} --batch-size 4")] == [1, 2]
    with pytest.raises(DorbError, match="was trained with other flags"):
        train(f"{TRAIN} --fp61")
    assert train(f"{TRAIN} --batch-size 4") is None
    Path("work/run").rename("kept")
    assert train() == 1


def test_a_stage_whose_output_is_gone_is_not_done():
    train()
    Path("work/run/steps").unlink()
    assert train() == 1


def test_old_scores_go_as_soon_as_a_stage_is_redone():
    train()
    Stages(Path("work"), started="now").save("scores.txt", b"30")
    train(outdates=["scores.txt"])
    assert Path("work/scores.txt").exists()
    write("corpus/train/b.xml", "more")
    train(finishes=False, outdates=["scores.txt"])
    assert [str(path) for path in Path().rglob("scores.txt")] == ["work/earlier/now/scores.txt"]


@pytest.mark.parametrize("name", ["run.log", "run/config.json", "scores.txt"])
def test_what_no_stage_wrote_stays_where_it_is(name):
    def recipe():
        train()
        Stages(Path("work"), started="now").save("scores.txt", b"30")

    write(f"work/{name}", "mine")
    with pytest.raises(DorbError, match="no stage wrote it"):
        recipe()
    assert Path("work", name).read_text() == "mine"


def test_an_input_is_never_set_aside():
    train()
    with pytest.raises(DorbError, match="is an input of the stage run"):
        train(f"{TRAIN} --finetune-from-model work/run/steps")


@pytest.mark.parametrize(
    ("done", "corpus_is_newer", "steps"),
    [(TRAIN, False, None), (TRAIN, True, 1), ("other", True, 1), ("", False, 3), ("", True, 1)],
)
def test_the_folders_of_the_first_release_go_on(done, corpus_is_newer, steps):
    for name, text in {"data.done": "", "run.log": "", "run/steps": "xx"}.items():
        write(f"work/{name}", text)
    if done:
        write("work/run.done", f"{done}\n")
    for path in Path("work").iterdir() if corpus_is_newer else ():
        os.utime(path, (0, 0))
    assert train() == steps


def test_a_program_that_is_missing_is_named_in_the_log():
    with pytest.raises(StageError) as failure:
        Stages(Path("work")).run("run", ["no-such-program"])
    assert failure.value.log.read_text().startswith("no-such-program: No such file")


def test_of_two_runs_at_once_only_one_runs_the_stage():
    def run(_):
        return Stages(Path("work")).run("run", ["sh", "-c", "sleep 0.3; echo ran >>count"])

    with ThreadPoolExecutor(2) as pool:
        assert sorted(result.was_skipped for result in pool.map(run, range(2))) == [False, True]
    assert Path("count").read_text() == "ran\n"


def test_after_ctrl_c_a_program_may_save_and_its_stage_is_not_done():
    script = "trap 'sleep 1; touch saved; exit' INT; touch ready; until [ -e saved ]; do :; done"
    command = [sys.executable, RUNNER, "work", "now", "run", "run", "", "sh", "-c", script]
    with subprocess.Popen(
        command,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as runner:
        while not Path("ready").exists() and runner.poll() is None:
            time.sleep(0.05)
        os.killpg(runner.pid, signal.SIGINT)
    assert (runner.returncode, Path("saved").exists()) == (130, True)
    assert not Stages(Path("work")).run("run", ["sh", "-c", script]).was_skipped


def test_a_stage_keeps_the_cpu_time_that_its_program_counted_itself():
    busy = "import time\nwhile time.process_time() < 0.2: pass\nprint(time.process_time())"
    command = [sys.executable, "-S", "-c", busy]
    first, again = (Stages(Path("work")).run("busy", command) for _ in range(2))
    assert first.cpu_seconds == pytest.approx(float(Path("work/busy.log").read_text()), abs=0.08)
    assert again == first._replace(was_skipped=True)


def test_a_program_that_outlives_its_killed_runner_is_waited_for():
    script = "touch ready; sleep 0.5; echo ended >>order"
    with subprocess.Popen(
        [sys.executable, RUNNER, "work", "now", "run", "run", "", "sh", "-c", script]
    ) as runner:
        while not Path("ready").exists() and runner.poll() is None:
            time.sleep(0.05)
        runner.kill()
    Stages(Path("work")).run("run", ["sh", "-c", "echo began >>order"])
    assert Path("order").read_text() == "ended\nbegan\n"
