import importlib
import re
import runpy
import shlex
from string import Template

import pytest

from dorb_fairseq import cli
from tests import toy

PAGES = sorted(
    page
    for where in ("*.md", "docs/*.md", "examples/**/*.md", "studies/**/*.md")
    for page in toy.ROOT.glob(where)
)


def test_the_page_of_flags_is_current():
    script = runpy.run_path(str(toy.ROOT / "scripts/write_flags.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/write_flags.py"


def test_the_public_names_can_be_imported():
    page = (toy.ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(dorb_fairseq[\w.]*)` \| (.*) \|$", page, re.MULTILINE)
    assert rows
    for package, names in rows:
        assert set(re.findall(r"`(\w+)`", names)) <= set(dir(importlib.import_module(package)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(toy.ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def dorb_commands(page):
    text = page.read_text().replace("\\\n", " ")
    variables = dict(re.findall(r'^(\w+)="?([^"\n]*)"?$', text, re.MULTILINE))
    for line in re.findall(r"^dorb .*", text, re.MULTILINE):
        words = shlex.split(Template(line).substitute(variables), comments=True)
        yield [word for word in words[1:] if not word.startswith(">")]


@pytest.mark.parametrize("words", [x for page in PAGES for x in dorb_commands(page)], ids=" ".join)
def test_dorb_takes_the_commands_of_the_manual(words):
    args = cli.build_parser().parse_args(words)
    assert bool(getattr(args, "data", None)) == bool(
        getattr(args, "split", words[0] == "tune" and args.data)
    )
