import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from dorb_fairseq.cli import main
from tests.report.simulated import save, simulate

DORB = Path(sys.executable).with_name("dorb")


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("one"), simulate(4, start={"bleu": 0.3}, drift=-0.5), seconds={"sampling": 3})
    save(Path("new"), [])


def dorb(arguments):
    return subprocess.run([DORB, *arguments.split()], capture_output=True, text=True)


def imports(result):
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.slow
def test_report_prints_warnings_and_the_path_without_importing_torch(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = dorb("report one new")
    warning, *rest = result.stdout.splitlines()
    assert warning.startswith("Warning for one: Outputs are getting shorter.")
    pending = "Not checked yet in one: falling scores (from round 8)."
    assert rest == [pending, "new: no round has finished yet", "Wrote one/report.html"]
    assert "2 runs side by side" in Path("one/report.html").read_text()
    assert imports(result) & {"matplotlib", "torch", "fairseq"} == {"matplotlib"}
    assert not imports(dorb("report --help")) & {"matplotlib", "jinja2"}


@pytest.mark.slow
def test_png_plots_have_print_resolution():
    assert main(["report", "one", "--out", "a/b.html", "--plots", "plots"]) == 0
    assert [path.name for path in Path("a").iterdir()] == ["b.html"]
    names = sorted(path.name for path in Path("plots").iterdir())
    assert names == ["length.png", "score-bleu.png", "time.png"]
    assert imread("plots/length.png").shape[1] == 3.4 * 300


@pytest.mark.slow
def test_pdf_plots_embed_true_type_and_stay_in_their_folder():
    lines = simulate(2, schedule="weighted", start={"../a": 0.3, r"$\a": 0.5})
    save(Path("two"), [{**line, "length": None} for line in lines])
    assert main(["report", "two", "new", "--plots", "plots", "--plot-format", "pdf"]) == 0
    assert sorted(path.stem for path in Path("plots").iterdir()) == [
        "compare-score-_a",
        "compare-score-_a_",
        "two-score-_a",
        "two-score-_a_",
    ]
    content = Path("plots/two-score-_a.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


def test_a_failed_write_keeps_the_old_page(monkeypatch, capsys):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    old = "<title>old · dorb report</title>"  # as every release titles its pages
    Path("new/report.html").write_text(old)
    monkeypatch.setattr("os.fsync", fill_the_disk)
    assert main(["report", "new"]) == 1
    assert "cannot write new/report.html: No space left" in capsys.readouterr().err
    assert Path("new/report.html").read_text() == old
    assert sorted(path.name for path in Path("new").iterdir()) == ["bandit.jsonl", "report.html"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "there is no folder nowhere"),
        ("one .", ". has no bandit.jsonl"),
        ("one --plot-format pdf", "no effect without --plots"),
    ],
)
def test_mistakes_get_one_line(arguments, message, capsys):
    assert main(["report", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("one/report.html").exists()


def test_the_page_never_replaces_a_log():
    result = dorb("report one --out one/bandit.jsonl")
    assert result.returncode == 2
    assert "does not end in .html" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["png", "pdf"])
def test_a_report_replaces_its_own_files_and_no_others(kind, capsys):
    save(Path("two"), simulate(2, schedule="weighted", start={"bleu": 0.5}))
    flags = ["--out", "page.html", "--plots", "plots", "--plot-format", kind]
    page, plot = Path("page.html"), Path(f"plots/length.{kind}")
    assert main(["report", "two", *flags]) == 0
    first = [page.read_bytes(), plot.read_bytes()]
    assert main(["report", "one", *flags]) == 0
    assert not {page.read_bytes(), plot.read_bytes()} & set(first)

    page.unlink()
    Figure().savefig(plot)
    mine = plot.read_bytes()
    assert main(["report", "two", *flags]) == 1
    assert f"{plot} exists, and `dorb report` did not write it" in capsys.readouterr().err
    assert (plot.read_bytes(), page.exists()) == (mine, False)


def test_a_users_page_is_kept():
    mine = "<head><title>Notes</title></head> on <title>one · dorb report</title>"
    Path("new/report.html").write_text(mine)
    assert main(["report", "new"]) == 1
    assert Path("new/report.html").read_text() == mine
