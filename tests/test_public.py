"""A release freezes these names, so a change to them must be deliberate."""

import importlib
import re

from tests import toy


def test_the_packages_export_what_the_architecture_page_lists():
    page = (toy.ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(dorb_fairseq[\w.]*)` \| (.*) \|$", page, re.MULTILINE)
    listed = {package: re.findall(r"`(\w+)`", names) for package, names in rows}
    marked = [
        ".".join(path.relative_to(toy.ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in (toy.ROOT / "dorb_fairseq").rglob("*.py")
        if "__all__" in path.read_text(encoding="utf-8")
    ]
    assert listed == {name: importlib.import_module(name).__all__ for name in marked}
