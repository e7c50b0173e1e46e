import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from itertools import pairwise

import pytest

from dorb_fairseq import cli
from dorb_fairseq.errors import DorbError
from dorb_fairseq.training import config
from examples import stages
from studies import tables, workbench
from studies.catalog import STUDIES
from studies.conduct import conduct
from studies.design import Method, Study
from tests import toy

TEXTS = [" ".join(toy.WORDS[start:] + toy.WORDS[:start]) for start in range(8)]
STUDY = Study(
    name="toy",
    methods=(
        Method("control", "Control", "--criterion plain", seeds=2),
        Method("bandit", "Bandit", "--criterion dorb --reward-schedule sm", seeds=2),
    ),
    updates=4,
    batch_size=2,
    rates=(1e-5, 1e-4),
    valid_scoring="--metrics rouge_1",
    judged_on=("rouge_1",),
    test_scoring="--metrics rouge_1,chrf",
    columns={"rouge_1": "ROUGE-1", "chrf": "chrF"},
)
# The words of 8 that each model gets right, in validation and test. The test set would choose
# the other rate for both methods.
RIGHT_WORDS = {
    "mle": (4, 4),
    "control-1e-05": (5, 4),
    "control-0.0001": (3, 8),
    "bandit-1e-05": (4, 8),
    "bandit-0.0001": (7, 6),
}


class Programs:
    """Stands in for fairseq's programs, and runs the real `dorb`."""

    def __init__(self):
        self.steps, self.fails_at = [], None

    def __call__(self, command, folder, env, out, err):
        program, *arguments = command
        if program == "dorb":
            with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as printed:
                patch.chdir(folder)
                args = cli.build_parser().parse_args(arguments)
                args.run(args)  # cli.main sets a signal handler, which a thread may not
            out.write(printed.getvalue().encode())
            return 0
        given = dict(pairwise(arguments))
        if program == "fairseq-train":
            run = folder / given["--save-dir"]
            run.mkdir()  # so an interrupted run must have been cleared away
            (run / "checkpoint_last.pt").write_text(f"{command} at step {len(self.steps)}")
            step = (run.name, "train")
            if "dorb" in arguments:
                chances = {"good": 0.9, "bad": 0.1}
                arms = ["bad", "bad", "good", "good", "good", "good", "good", "bad"]
                lines = (json.dumps({"arm": arm, "probabilities": chances}) for arm in arms)
                (run / "bandit.jsonl").write_text("\n".join(lines))
        else:
            step = ((folder / given["--path"]).parent.name, given["--gen-subset"])
            right = RIGHT_WORDS[step[0].rsplit("-", 1)[0]][step[1] == "test"]
            right -= given.get("--beam") == "1"
            for index, text in enumerate(TEXTS):
                words = text.split()[:right] + ["x"] * (8 - right)
                out.write(f"D-{index}\t-1.0\t{' '.join(words)}\n".encode())
        self.steps.append(step)
        return int(step == self.fails_at)


@pytest.fixture
def programs(monkeypatch):
    monkeypatch.setattr(stages, "run_program", programs := Programs())
    return programs


@pytest.fixture
def work(tmp_path):
    sides = [tmp_path / f"text.{lang}" for lang in ("en", "de")]
    for side in sides:
        side.write_text("\n".join(TEXTS))
    splits = [x for split in ("train", "valid", "test") for x in (f"--{split}", *sides)]
    flags = "prepare parallel --source-lang en --target-lang de --vocabulary words --out"
    cli.main([*flags.split(), *map(str, [tmp_path / "data", *splits])])
    for name in ("model", "decoding"):
        (tmp_path / f"{name}.flags").write_text("--task\nwmt\n")
    return tmp_path


def run(study, work):
    with ThreadPoolExecutor(1) as pool:
        return conduct(study, workbench.Workbench(work, study.name), pool)


def cells(table):
    headings, _, *lines = table.splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in [headings, *lines]]


def test_validation_picks_the_rate_and_only_its_runs_see_the_test_set(programs, work):
    programs.fails_at = ("bandit-0.0001-2", "train")
    with pytest.raises(DorbError, match=r"bandit-0\.0001-2\.train failed"):
        run(STUDY, work)
    tested = [name for name, step in programs.steps if step == "test"]
    assert tested == ["mle", "control-1e-05-1", "control-1e-05-2", "bandit-0.0001-1"]

    programs.steps, programs.fails_at = [], None
    record = run(STUDY, work)
    assert programs.steps == [("bandit-0.0001-2", "train"), ("bandit-0.0001-2", "test")]
    assert cells(tables.search(STUDY, record)) == [
        ["Validation", "At 1e-5", "At 1e-4", "Greedy"],
        ["MLE", "50.00", "50.00", "37.50"],
        ["Control", "**62.50**", "37.50", "50.00"],
        ["Bandit", "50.00", "**87.50**", "75.00"],
    ]
    *_, control, bandit = cells(tables.scores(STUDY, record))
    assert control[:5] == ["Control", "2", "50.00 ± 0.00", "", ""]
    assert bandit[:5] == ["Bandit", "2", "75.00 ± 0.00", "+25.00 (+25.00, +25.00)", "0.001"]
    assert bandit[5].endswith(r"\*")
    assert bandit[6:] == ["8.0", "0.0"]
    assert cells(tables.arms(STUDY, record))[1:] == [["Bandit", "75%, 75%", "25%, 25%"]]


def test_a_study_that_chooses_defaults_never_decodes_the_test_set(programs, work):
    study = replace(STUDY, rates=(1e-4,), split="valid")
    *_, bandit = cells(tables.scores(study, run(study, work)))
    assert bandit[2:4] == ["87.50 ± 0.00", "+50.00 (+50.00, +50.00)"]
    assert {step for _, step in programs.steps} == {"train", "valid"}


@pytest.mark.parametrize("change", ["flag", "start", "data", "decoding", "nothing"])
def test_a_change_redoes_the_step_that_reads_it_and_those_after(programs, work, change):
    name, start = "control-1e-05-1", work / workbench.START
    start.parent.mkdir()
    start.write_text("one model")

    def steps(flags):
        bench, before = workbench.Workbench(work, "toy"), len(programs.steps)
        bench.train(name, flags)
        bench.decode(name, "valid")
        return [step for _, step in programs.steps[before:]]

    assert steps("--lr 1") == ["train", "valid"]
    changed = {
        "start": start,
        "data": work / "data/dict.de.txt",
        "decoding": work / "decoding.flags",
    }
    if change in changed:
        changed[change].write_text("--other")
    expected = {"decoding": ["valid"], "nothing": []}.get(change, ["train", "valid"])
    assert steps("--lr 2" if change == "flag" else "--lr 1") == expected


def test_a_program_runs_in_the_work_folder_and_its_failure_is_reported(work):
    bench = workbench.Workbench(work, "toy")
    (work / "outputs.txt").write_text("\n".join(TEXTS))
    score = ["score", "--split", "valid", "--json", "--metrics", "rouge_1", "--hyp"]
    assert bench.dorb("scores", [*score, "outputs.txt"])["rouge_1"]["score"] == 100
    with pytest.raises(DorbError, match=r"scores failed: see .*scores\.err"):
        bench.dorb("scores", [*score, "missing.txt"])


def test_a_folder_without_a_starting_model_is_named(tmp_path):
    with pytest.raises(DorbError, match="run its recipe with ROWS=mle first"):
        workbench.Workbench(tmp_path, "toy")


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_every_row_is_a_valid_command_of_its_own(study):
    for method in study.methods:
        args = toy.parse("data", f"{toy.TRANSFORMER} {study.training_flags(method, 1e-5, 1)}")
        if method.name != "control":
            config.check(args)
    assert len({frozenset(shlex.split(x.flags)) for x in study.methods}) == len(study.methods)


@pytest.mark.parametrize("path", sorted(tables.RESULTS.glob("*.json")), ids=lambda path: path.stem)
def test_stored_scores_were_made_with_the_flags_of_the_catalog(path):
    study, rows = STUDIES[path.stem], json.loads(path.read_bytes())["rows"]
    for method in study.methods:
        row = rows[method.name]
        assert row["flags"] == study.training_flags(method, row["rate"], seed=1)
        assert (len(row["runs"]), len(row["search"])) == (method.seeds, len(study.rates))


def test_the_page_of_results_is_current():
    page = tables.PAGE.read_text(encoding="utf-8")
    assert page == tables.filled(page), "run python -m studies.tables"
