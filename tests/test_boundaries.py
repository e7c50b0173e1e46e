"""The rules of docs/architecture.md that imports cannot show, since a trainer can be passed in."""

import ast
import re
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "dorb_fairseq"


def nodes(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path.relative_to(PACKAGE).as_posix(), node


def test_training_holds_no_trainer_and_no_criterion():
    names = {
        (path, vars(node)[field])
        for path, node in nodes(PACKAGE / "training")
        for field in ("id", "attr", "arg")
        if vars(node).get(field)
    }
    assert ("training/update.py", "policy") in names
    assert not [found for found in names if re.search("trainer|criterion", found[1], re.I)]


def test_one_file_wraps_the_trainer_and_nothing_is_wrapped_twice():
    wraps = [
        (path, *map(ast.unparse, node.args))
        for path, node in nodes(PACKAGE)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "around"
    ]
    places = {path for path, owner, _ in wraps if owner in ("Trainer", "checkpoint_utils")}
    assert places == {"launch/hooks.py"}
    assert max(Counter(wrap[1:] for wrap in wraps).values()) == 1
