"""What `dorb plan` does: from WebNLG files to a saved planner and its accuracy."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from dorb_fairseq.corpora.webnlg import read_webnlg
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.planning.model import check_triples
from dorb_fairseq.planning.planner import Planner
from dorb_fairseq.planning.training import Accuracy, Epoch, cases_of, order_accuracy, train_planner

logger = logging.getLogger(__name__)


def run_job(
    paths: Mapping[str, Sequence[Path]],
    lang: str,
    out: Path,
    epochs: int,
    seed: int,
    on_epoch: Callable[[Epoch], None],
) -> tuple[Epoch, dict[str, Accuracy]]:
    """`paths` holds `train`, `valid` and perhaps `test`. Returns the kept epoch and named rows."""
    _check_destination(out)
    splits = {split: _read_split(split, files, lang) for split, files in paths.items()}
    train = splits.pop("train")
    groups = {split: cases_of(examples) for split, examples in splits.items()}
    if groups.get("test") == []:
        logger.warning("the test data has no texts, so its order accuracy is not measured")
    seen = {example.extras["category"] for example in train}
    if any(case.category not in seen for case in groups.get("test", ())):
        groups["test seen"] = [case for case in groups["test"] if case.category in seen]
        groups["test unseen"] = [case for case in groups["test"] if case.category not in seen]

    planner, kept = train_planner(train, groups["valid"], epochs, seed, on_epoch)
    planner.save(out)

    planned = {name: planner.order([c.triples for c in cases]) for name, cases in groups.items()}
    rows = {
        f"{name}, {sizes}": order_accuracy(cases, planned[name], least_triples)
        for sizes, least_triples in (("2+ triples", 2), ("all inputs", 1))
        for name, cases in groups.items()
    }
    return kept, {name: row for name, row in rows.items() if row}


def _read_split(split: str, paths: Sequence[Path], lang: str) -> list[Example]:
    examples = [item for item in read_webnlg(paths, lang) if isinstance(item, Example)]
    if not examples:
        raise DorbError(f"there is no WebNLG <entry> in {', '.join(map(str, paths))}")
    check_triples((example.extras["triples"] for example in examples), f"{split} input")
    return examples


def _check_destination(out: Path) -> None:
    if out.exists():
        try:
            Planner.load(out)
        except DorbError as error:
            raise DorbError(
                f"{out} exists and does not load as a planner: remove it or choose another --out"
            ) from error
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DorbError(f"cannot write {out}: {folder} is not a writable folder")
