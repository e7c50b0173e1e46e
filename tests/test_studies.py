import json
import shlex
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from itertools import pairwise

import pytest
import sacrebleu
from fairseq import options

from dorb_fairseq import cli, stages
from dorb_fairseq.errors import DorbError
from dorb_fairseq.training import config
from studies import stored, tables, workbench
from studies.__main__ import main
from studies.catalog import STUDIES
from studies.conduct import conduct
from studies.design import FloorStudy, Method, PaperStudy, TimedMethod, TimedStudy
from tests import configs, toy

TEXTS = [" ".join(toy.WORDS[start:] + toy.WORDS[:start]) for start in range(8)]
STUDY = PaperStudy(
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
TIMED = TimedStudy(
    name="timed",
    methods=(
        TimedMethod("control", "Control", "--criterion plain", 2, updates=9, rates=(1e-5, 1e-4)),
        TimedMethod("bandit", "Bandit", "--criterion dorb", 2, updates=4, rates=(1e-5, 1e-4)),
        TimedMethod("other", "Other", "--criterion other", updates=4, rate_of="bandit"),
    ),
    penalties=(1, 2),
    batch_size=2,
    valid_scoring=STUDY.valid_scoring,
    judged_on=STUDY.judged_on,
    test_scoring=STUDY.test_scoring,
    columns=STUDY.columns,
)
# The words of 8 that each model gets right, in validation and test. The test set would choose
# the other rate for both methods.
RIGHT_WORDS = {
    "mle": (4, 4),
    "control-1e-05": (5, 4),
    "control-0.0001": (3, 8),
    "bandit-1e-05": (4, 8),
    "bandit-0.0001": (7, 6),
    "other-0.0001": (2, 2),
}
# What --lenpen 2 adds to them, or else -1. It turns the control's choice of rate around.
LONGER = {"control-0.0001": (3, -1), "mle": (1, 1)}


class Programs:
    """Stands in for fairseq's programs, and runs the real `dorb`."""

    def __init__(self):
        self.steps, self.fails_at = [], None

    def __call__(self, command, folder, env, out, err, lock):
        program, *arguments = command
        if program == "dorb":
            with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as printed:
                patch.chdir(folder)
                args = cli.build_parser().parse_args(arguments)
                args.run(args)  # cli.main sets a signal handler, which a thread may not
            out.write(printed.getvalue().encode())
            return 0, 1
        given = dict(pairwise(arguments))
        if program == "fairseq-train":
            run = folder / given["--save-dir"]
            run.mkdir()  # so an interrupted run must have been cleared away
            kept = "last" if "--disable-validation" in arguments else "best"
            (run / f"checkpoint_{kept}.pt").write_text(f"{command} at step {len(self.steps)}")
            verdict = {"kept": 3, "is_average_kept": "dorb" in arguments, "candidates": []}
            (run / "progress.json").write_text(json.dumps({"verdict": verdict}))
            step = (run.name, "train")
            if "dorb" in arguments:
                chances = {"good": 0.9, "bad": 0.1}
                arms = ["bad", "bad", "good", "good", "good", "good", "good", "bad"]
                lines = (json.dumps({"arm": arm, "probabilities": chances}) for arm in arms)
                if kept == "best":
                    shares = ({"good": n / 100, "bad": 1 - n / 100} for n in range(1, 41))
                    lines = (json.dumps({"probabilities": x}) for x in shares)
                (run / "bandit.jsonl").write_text("\n".join(lines))
        else:
            step = ((folder / given["--path"]).parent.name, given["--gen-subset"])
            model, is_test = step[0].rsplit("-", 1)[0], step[1] == "test"
            assert model == "mle" or (folder / given["--path"]).exists()
            right = RIGHT_WORDS[model][is_test]
            if given.get("--lenpen") == "2":
                right += LONGER.get(model, (-1, -1))[is_test]
            right -= given.get("--beam") == "1"
            for index, text in enumerate(TEXTS):
                words = text.split()[:right] + ["x"] * (8 - right)
                out.write(f"D-{index}\t-1.0\t{' '.join(words)}\n".encode())
        self.steps.append(step)
        return int(step == self.fails_at), 90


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


@pytest.fixture
def timed(monkeypatch, tmp_path_factory, work):
    """Runs a study's command in the work folder, and gives one of its tables."""
    monkeypatch.setattr(stored, "RESULTS", tmp_path_factory.mktemp("results"))

    def command(flags="", study=TIMED, kind="scores"):
        monkeypatch.setitem(STUDIES, study.name, study)
        main([study.name, str(work), "--jobs", "1", *flags.split()])
        return tables.draw(kind, study.name)

    return command


def trained(programs):
    names, programs.steps = [name for name, step in programs.steps if step == "train"], []
    return names


@pytest.mark.slow
def test_a_timed_study_chooses_rate_and_penalty_before_any_model_is_tested(programs, timed):
    assert cells(timed("--no-test", kind="search"))[1:] == [
        ["MLE", "", "", "", "50.00", "**62.50**", "62.50", ""],
        ["Control", "1e-5", "1", "Update 3", "**62.50**", "50.00", "62.50", "1.5"],
        ["Control", "**1e-4**", "1", "Update 3", "37.50", "**75.00**", "75.00", "1.5"],
        ["Control", "**1e-4**", "2", "Update 3", "37.50", "**75.00**", "75.00", "1.5"],
        ["Bandit", "1e-5", "1", "Average to 3", "**50.00**", "37.50", "50.00", "1.5"],
        ["Bandit", "**1e-4**", "1", "Average to 3", "**87.50**", "75.00", "87.50", "1.5"],
        ["Bandit", "**1e-4**", "2", "Average to 3", "**87.50**", "75.00", "87.50", "1.5"],
        ["Other", "**1e-4**", "1", "Update 3", "**25.00**", "12.50", "25.00", "1.5"],
    ]
    assert Counter(step for _, step in programs.steps) == {"train": 7, "valid": 16}
    assert tables.draw("scores", "timed") == "No results are stored yet."
    assert cells(tables.draw("arms", "timed"))[1:] == [
        ["Bandit", "30", "30%, 30%", "70%, 70%"],
        ["Bandit", "Last", "40%, 40%", "60%, 60%"],
    ]

    programs.steps = []
    assert [[line[0], line[2], line[3][:6], line[-1]] for line in cells(timed())] == [
        ["Method", "ROUGE-1", "Differ", "CPU minutes"],
        ["MLE", "62.50", "-25.00", ""],
        ["Control", "87.50 ± 0.00", "", "1.5"],
        ["Bandit", "75.00 ± 0.00", "-12.50", "1.5"],
        ["Other", "25.00", "-62.50", "1.5"],
    ]
    assert [step for _, step in programs.steps] == ["test"] * 6


@pytest.mark.slow
def test_a_finished_method_is_stored_though_the_next_one_fails(programs, timed):
    programs.fails_at = ("bandit-0.0001-2", "train")
    with pytest.raises(SystemExit, match="train failed"):
        timed()
    assert list(stored.load("timed")["rows"]) == ["mle", "control"]
    assert "test" not in {step for _, step in programs.steps}


@pytest.mark.slow
def test_a_new_work_folder_adds_a_method_and_repeats_no_search(programs, timed, work):
    before = cells(timed("--methods bandit"))
    assert len(trained(programs)) == 6
    shutil.rmtree(work / "studies")
    assert cells(timed("--methods control --no-test")) == before
    assert trained(programs) == ["control-0.0001-1", "control-0.0001-2"]
    *kept, added = cells(timed("--methods other"))
    assert (kept, added[0]) == (before, "Other")
    assert trained(programs) == ["bandit-0.0001-1", "other-0.0001-1"]


@pytest.mark.slow
def test_a_method_tested_against_the_start_trains_no_control_and_is_marked(programs, timed, work):
    before = cells(timed("--methods control"))
    shutil.rmtree(work / "studies")
    programs.steps = []
    table, _, note = timed("--methods bandit --against-start").partition("\n\n")
    *kept, added = cells(table)
    assert kept == before
    assert [added[0], added[2], added[3][:6]] == ["Bandit ‡", "75.00 ± 0.00", "+12.50"]
    assert note.startswith("‡")
    assert not any(name.startswith("control") for name in trained(programs))


@pytest.mark.slow
def test_a_test_against_the_start_replaces_none_against_the_control(programs, timed, work):
    before = cells(timed("--methods bandit"))
    shutil.rmtree(work / "studies")
    programs.steps = []
    *kept, added = cells(timed("--against-start").partition("\n\n")[0])
    assert (kept, added[0]) == (before, "Other ‡")
    assert not any(name.startswith("control") for name in trained(programs))


@pytest.mark.slow
def test_a_baseline_that_does_not_repeat_is_searched_again_and_marked(
    programs, timed, work, monkeypatch
):
    timed("--methods bandit")
    shutil.rmtree(work / "studies")
    monkeypatch.setitem(RIGHT_WORDS, "control-0.0001", (1, 8))
    assert "Control" not in timed("--methods control --no-test")
    table, _, note = timed("--methods control").partition("\n\n")
    assert [line[:3] for line in cells(table)[2:]] == [
        ["Control", "2", "50.00 ± 0.00"],
        ["Bandit †", "2", "75.00 ± 0.00"],
    ]
    assert note.startswith("†")


@pytest.mark.slow
def test_a_study_shares_the_runs_and_the_search_of_the_one_that_it_extends(programs, timed, work):
    harm = replace(TIMED, name="harm", extends="timed", methods=TIMED.methods[1:])
    timed("--methods bandit")
    programs.steps = []
    assert cells(timed(study=harm))[-1][3].startswith("-50.00")
    assert {name for name, _ in programs.steps} == {"other-0.0001-1"}
    programs.steps = []
    shutil.rmtree(work / "studies")
    (stored.RESULTS / "harm.json").unlink()
    timed("--methods other --no-test", harm)
    assert trained(programs) == ["bandit-0.0001-1", "other-0.0001-1"]


def test_a_floor_study_tests_its_goal_and_its_floor_against_the_start(programs, timed):
    fields = {name: vars(TIMED)[name] for name in ("name", "methods", "batch_size", "columns")}
    scoring = dict.fromkeys(["valid_scoring", "test_scoring"], TIMED.test_scoring)
    study = FloorStudy(**fields, **scoring, judged_on=("rouge_1", "chrf"))
    headings, start, bandit = cells(timed("--methods bandit", study))
    assert headings[2:7:3] == ["ROUGE-1", "chrF"]
    assert (start[2:5], bandit[3]) == (["50.00", "", ""], "+25.00 (+25.00, +25.00)")
    gain = float(bandit[5].split()[0]) - float(start[5])
    assert float(bandit[6].split()[0]) == pytest.approx(gain, abs=0.011)
    assert not [name for name in trained(programs) if "control" in name]


def test_a_misspelt_method_is_named_before_any_step(programs, timed):
    with pytest.raises(SystemExit, match="no method 'bandt', only control, bandit, other"):
        timed("--methods control,bandt")
    assert not programs.steps


def test_a_study_without_results_has_a_place_on_the_page(timed):
    for kind in ("scores", "search", "arms"):
        assert "No results" in tables.filled(f"<!-- {kind} of timed_harm -->\n<!-- end -->")


@pytest.mark.slow
def test_a_timed_study_runs_from_a_stock_checkpoint_to_sacrebleus_score(timed, work, monkeypatch):
    def in_this_process(command, folder, env, out, err, lock):
        """The real programs, less the seconds that each takes to start."""
        program, *arguments = command
        if program == "dorb":
            return Programs()(command, folder, env, out, err, lock)
        with redirect_stdout(StringIO()) as printed:
            if program == "fairseq-train":
                args = options.parse_args_and_arch(options.get_training_parser(), arguments)
                toy.train_cli.main(configs.convert(args))
            else:
                toy.generate_cli.main(configs.convert(toy.parse_generation(" ".join(arguments))))
        out.write(printed.getvalue().encode())
        return 0, 1

    monkeypatch.setattr(stages, "run_program", in_this_process)
    monkeypatch.chdir(work)
    shutil.rmtree(work / "data")
    pairs = {
        split: toy.copy_pairs(16, seed) for seed, split in enumerate(["train", "valid", "test"])
    }
    toy.binarize(work / "text", pairs).rename(work / "data")
    toy.train("data", work / "mle", f"{toy.TRANSFORMER} --max-update 2")
    for name, flags in {
        "model": " ".join(toy.training_flags("", f"{toy.TRANSFORMER} --no-epoch-checkpoints")),
        "decoding": "--cpu --num-workers 0 --beam=2 --min-len 3 --max-len-b 6",
    }.items():
        (work / f"{name}.flags").write_text("\n".join(flags.split()))
    flags = "--criterion dorb --rewards chrf,rouge_1 --bandit-round 10"
    method = TimedMethod("dorb", "DORB", flags, updates=30, rates=(1e-2,))
    study = replace(TIMED, methods=(method,), penalties=(2,), batch_size=4)
    with pytest.raises(SystemExit, match=r"valid\.ref is missing"):
        timed(study=study)
    references = {split: [f"{text} !" for _, text in pairs[split]] for split in ("valid", "test")}
    for split, lines in references.items():
        (work / f"{split}.ref").write_text("\n".join(lines))
    timed(study=study)

    record, folder = stored.load("timed"), work / "studies/timed/dorb-0.01-1"
    (run,) = record["rows"]["dorb"]["runs"]
    assert [x["update"] for x in run["candidates"]] == [0, 10, 10, 20, 20, 30, 30]
    assert run["kept"]["update"] == toy.updates_of(folder / "checkpoint_best.pt")
    settings = json.loads((folder / "progress.json").read_text())["settings"]
    assert [settings[name] for name in ("beam", "min_len", "max_len_b")] == [2, 3, 6]
    flags = "--beam 2 --min-len 3 --max-len-b 6 --lenpen 2"
    (folder / "valid").mkdir()
    for file in (work / "data").iterdir():  # toy.generate reads the validation set
        if not file.name.startswith("valid"):
            shutil.copy(file, folder / "valid" / file.name.replace("test", "valid"))
    outputs = toy.generate(folder / "valid", folder / "checkpoint_best.pt", flags, "D")
    chrf = sacrebleu.corpus_chrf([outputs[x] for x in range(16)], [references["test"]]).score
    assert record["test"]["metrics"]["chrf"]["systems"]["dorb"]["mean"] == pytest.approx(chrf)
    assert chrf > 0


@pytest.mark.parametrize("change", ["flag", "start", "data", "decoding", "nothing"])
def test_a_change_redoes_the_step_that_reads_it_and_those_after(programs, work, change):
    name, start = "control-1e-05-1", work / "mle/checkpoint_best.pt"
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
    score = ["score", "--json", "--metrics", "rouge_1", "--hyp"]
    assert bench.dorb("scores", [*score, "outputs.txt"], "valid")["rouge_1"]["score"] == 100
    with pytest.raises(DorbError, match=r"scores failed: see .*scores\.err"):
        bench.dorb("scores", [*score, "missing.txt"], "valid")


def test_a_folder_without_a_starting_model_is_named(tmp_path):
    with pytest.raises(DorbError, match="run its recipe with ROWS=mle first"):
        workbench.Workbench(tmp_path, "toy")


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_every_row_is_a_valid_command_of_its_own(study):
    commands = [study.training_flags(method, 1e-5, 1) for method in study.methods]
    for flags in commands:
        args = toy.parse("data", f"{toy.TRANSFORMER} {flags}")
        if args.criterion != "label_smoothed_cross_entropy":
            config.check(args)
    assert len({frozenset(shlex.split(flags)) for flags in commands}) == len(commands)


@pytest.mark.parametrize("path", sorted(stored.RESULTS.glob("*.json")), ids=lambda path: path.stem)
def test_stored_scores_were_made_with_the_flags_of_the_catalog(path):
    study, rows = STUDIES[path.stem], json.loads(path.read_bytes())["rows"]
    for method in study.methods:
        is_timed = isinstance(study, TimedStudy)
        if is_timed and method.name not in rows:
            continue
        row, rates = rows[method.name], (method if is_timed else study).rates
        assert row["flags"] == study.training_flags(method, row["rate"], seed=1)
        assert (len(row["runs"]), len(row["search"])) == (method.seeds, len(rates) or 1)


@pytest.mark.parametrize("path", tables.PAGES, ids=lambda path: path.name)
def test_the_pages_of_results_are_current(path):
    page = path.read_text(encoding="utf-8")
    assert page == tables.filled(page), "run python -m studies.tables"
