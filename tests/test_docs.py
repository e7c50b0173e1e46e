import re
import runpy

import pytest

from tests import toy

PAGES = sorted(
    page for where in ("*.md", "docs/*.md", "examples/**/*.md") for page in toy.ROOT.glob(where)
)


def test_the_page_of_flags_is_current():
    script = runpy.run_path(str(toy.ROOT / "scripts/write_flags.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/write_flags.py"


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
