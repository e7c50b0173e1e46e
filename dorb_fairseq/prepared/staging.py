"""Makes an output folder appear whole or not at all."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dorb_fairseq.errors import DorbError
from dorb_fairseq.prepared.manifest import MANIFEST_FILE, PLANNER_FILE
from dorb_fairseq.prepared.pieces import MODEL_FILE
from dorb_fairseq.prepared.tokenizer import TOKENIZER_FOLDER

_OWN_FILES = (
    *(MANIFEST_FILE, MODEL_FILE, PLANNER_FILE),
    *("dict.*.txt", "*.examples.*", "*.*-*.*.bin", "*.*-*.*.idx"),
    *("features.bin", "features.json"),
)


@contextmanager
def staged_folder(out: Path, check_existing: Callable[[Path], None]) -> Iterator[Path]:
    """Gives a hidden folder beside `out` to fill, which becomes `out` if no error occurs.

    If `out` holds anything, `check_existing` must raise unless that may be replaced.
    """

    def check() -> None:
        if out == Path.cwd():
            raise DorbError(f"--out {out} is the current folder: name a new one")
        if out.exists() and not (out.is_dir() and not any(out.iterdir())):
            check_existing(out)

    out = out.resolve()
    check()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        check()  # it may have been filled in the meantime
        if out.exists():
            out.rename(Path(scratch, "old"))
        new.rename(out)


def require_replaceable(out: Path, overwrite: bool) -> None:
    """Lets only a prepared folder be replaced, and only one that holds nothing else."""
    if not _is_prepared(out):
        raise DorbError(f"--out {out} exists and is not a prepared folder: name a new one")
    for path in sorted(out.iterdir()):
        is_own_file = path.is_file() and any(map(path.match, _OWN_FILES))
        if not (is_own_file or path.name == TOKENIZER_FOLDER):
            raise DorbError(f"--out {out} also holds {path.name}: move that, or name a new folder")
    if not overwrite:
        raise DorbError(f"--out {out} is already prepared: pass --overwrite to replace it")


def _is_prepared(folder: Path) -> bool:
    """True for any format version, so that an outdated folder can be prepared again."""
    try:
        return {"format_version", "splits"} <= set(
            json.loads((folder / MANIFEST_FILE).read_bytes())
        )
    except (OSError, ValueError, TypeError):
        return False
